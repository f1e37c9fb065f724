//! A kernel's C functions. If it has code for several x86-64 levels, each of them runs that of the
//! best level that the CPU has.

use super::calls::CheckedCall;
use super::{Exports, check};
use crate::Result;
use crate::loops::{Builder, Function, I32, I64, IntoValue, POINTER, Value};

/// The C functions. `levels` has the same operations under one name, for rising levels.
pub(crate) fn c_functions(levels: &[Exports]) -> Result<Vec<Function>> {
    let lowest = &levels[0];
    let name = lowest.name;
    let b = &Builder::default();
    let checks = Vec::from_iter(levels.iter().filter_map(|level| level.check.as_ref()));
    let mut functions = check::functions(name, &checks)?;
    let arguments = |given| lowest.platform.arguments(given);
    functions.push(b.exported(
        format!("{name}_bytes"),
        ([POINTER, I32], I64),
        |[args, buffer]| {
            let args = arguments(args);
            at_best_level(b, levels, |level| level.bytes(args, buffer))
        },
    )?);
    for (number, operation) in lowest.operations.iter().enumerate() {
        let name = &operation.function;
        let whole = b.exported(name.clone(), ([POINTER], I32), |[args]| {
            let args = arguments(args);
            at_best_level(b, levels, |level| {
                CheckedCall::new(level, number, args).whole()
            })
        })?;
        let units = b.exported(
            format!("{name}_units"),
            ([POINTER, I32], I64),
            |[args, phase]| {
                let args = arguments(args);
                at_best_level(b, levels, |level| {
                    CheckedCall::new(level, number, args).units(phase)
                })
            },
        )?;
        let range = b.exported(
            format!("{name}_range"),
            ([POINTER, I32, I64, I64], I32),
            |[args, phase, begin, end]| {
                let args = arguments(args);
                at_best_level(b, levels, |level| {
                    CheckedCall::new(level, number, args).range(phase, begin, end)
                })
            },
        )?;
        functions.extend([whole, units, range]);
    }
    Ok(functions)
}

/// Writes a function's body once for each level. A CPU that has none gets the lowest's, which still
/// gives sizes and refuses to run.
fn at_best_level<'a, R: IntoValue>(
    b: &Builder,
    levels: &'a [Exports<'a>],
    body: impl Fn(&'a Exports<'a>) -> R,
) -> R {
    let (lowest, higher) = levels.split_first().expect("a kernel has a level");
    if !higher.is_empty() {
        let best: Value = check::best_x86_level(b, lowest.name);
        for (level, number) in higher
            .iter()
            .filter_map(|own| Some((own, own.x86_level()?)))
        {
            b.when(best.is(number), || b.leave(body(level)));
        }
    }
    body(lowest)
}
