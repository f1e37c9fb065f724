//! Prints a loop program of scalars as C99. Every value is a `uint64_t`, addresses too.
//!
//! The text around it defines `load_word`, `load_byte` and `store_word`, and the functions that it
//! calls.

use std::fmt::Write;

use crate::loops::{
    Atom, BOOL, Binary, Comparison, Function, I8, I64, Inst, Op, Operand, Region, list,
};
use crate::{Error, Result};

/// Prints a function with one result as a `static` C function.
pub(crate) fn function(function: &Function) -> Result<String> {
    let params = list(
        function
            .body
            .params
            .iter()
            .map(|&param| format!("uint64_t {}", operand(param))),
    );
    let mut text = format!("static uint64_t {}({params}) {{\n", function.name);
    region(&mut text, &function.body, 4)?;
    Ok(text + &format!("    return {};\n}}\n", operand(function.body.yields[0])))
}

fn operand(operand: Operand) -> String {
    match operand.atom {
        Atom::Variable(number) => format!("v{number}"),
        Atom::Constant(number) => format!("UINT64_C({})", operand.ty.unsigned(number)),
    }
}

fn region(text: &mut String, region: &Region, indent: usize) -> Result<()> {
    for inst in &region.insts {
        let args: Vec<String> = inst.args.iter().copied().map(operand).collect();
        let mut line = |line: String| _ = writeln!(text, "{:indent$}{line}", "");
        let head = match (&inst.op, &args[..], &inst.results[..], &inst.regions[..]) {
            (Op::If, [condition], [], [_, otherwise]) if otherwise.insts.is_empty() => {
                format!("if ({condition})")
            }
            (Op::For(_), [start, end, step], [], [body]) => {
                let index = operand(body.params[0]);
                format!(
                    "for (uint64_t {index} = {start}; (int64_t){index} < (int64_t){end}; {index} += {step})"
                )
            }
            (Op::LeadingZeros, [x], &[result], _) if result.ty == I64 => {
                let result = operand(result);
                line(format!("uint64_t {result} = 64;"));
                line(format!(
                    "for (uint64_t rest = {x}; rest != 0; rest >>= 1) {result}--;"
                ));
                continue;
            }
            (.., results, _) => {
                let declaration: String = results
                    .iter()
                    .map(|&result| format!("const uint64_t {} = ", operand(result)))
                    .collect();
                let unknown = || Error::Compile(format!("C has no form of `{}` here", inst.op));
                line(format!(
                    "{declaration}{};",
                    expression(inst, &args).ok_or_else(unknown)?
                ));
                continue;
            }
        };
        line(format!("{head} {{"));
        self::region(text, &inst.regions[0], indent + 4)?;
        _ = writeln!(text, "{:indent$}}}", "");
    }
    Ok(())
}

fn expression(inst: &Inst, args: &[String]) -> Option<String> {
    let ty = inst.results.first().map(|result| result.ty);
    Some(match (&inst.op, args, ty) {
        (Op::Binary(Binary::Min), [x, y], Some(I64)) => format!("{x} < {y} ? {x} : {y}"),
        (Op::Binary(Binary::Max), [x, y], Some(I64)) => format!("{x} < {y} ? {y} : {x}"),
        (Op::Binary(Binary::And), [x, y], Some(I64 | BOOL)) => format!("{x} & {y}"),
        (Op::Binary(Binary::Or), [x, y], Some(I64 | BOOL)) => format!("{x} | {y}"),
        (&Op::Binary(op), [x, y], Some(I64)) => format!("{x} {} {y}", arithmetic(op)?),
        (&Op::Compare(comparison), [x, y], _) => format!("{x} {} {y}", relation(comparison)?),
        (Op::Select, [condition, x, y], _) => format!("{condition} ? {x} : {y}"),
        (Op::Bitcast, [x], _) | (Op::Resize { is_signed: false }, [x], Some(I64)) => x.clone(),
        (Op::Load { .. }, [address], Some(I64)) => format!("load_word({address})"),
        (Op::Load { .. }, [address], Some(I8)) => format!("load_byte({address})"),
        (Op::Store { .. }, [address, word], _) if inst.args[1].ty == I64 => {
            format!("store_word({address}, {word})")
        }
        (Op::Call(name), ..) => format!("{name}({})", list(args)),
        (Op::Return, [result], _) => format!("return {result}"),
        _ => return None,
    })
}

fn arithmetic(op: Binary) -> Option<&'static str> {
    Some(match op {
        Binary::Add => "+",
        Binary::Sub => "-",
        Binary::Mul => "*",
        Binary::Div => "/",
        Binary::Rem => "%",
        Binary::ShiftLeft => "<<",
        _ => return None,
    })
}

fn relation(comparison: Comparison) -> Option<&'static str> {
    Some(match comparison {
        Comparison::Equal => "==",
        Comparison::Unequal => "!=",
        Comparison::Below => "<",
        Comparison::AtLeast => ">=",
        Comparison::LessSigned | Comparison::GreaterSigned => return None,
    })
}
