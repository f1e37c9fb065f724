//! The schedule of source code for someone else's kernel. Its loop programs have only scalars.
//!
//! *Pieces* work on one element or one tile, and leave loops and threads to the caller. *Blocks*
//! take arrays, and run the [nest](super::nest) of a whole recipe.

mod arrays;
mod block;
mod interface;
mod pieces;
mod rotation;

use narrowcast_ir::internal::lane::Program;
use narrowcast_ir::internal::{
    Definition, Excess, Level, Port, Registers, Scope, Target, Value as Lane, conversion,
};
use narrowcast_ir::{Cast, Dtype, Format, Operation, Part, Tile};

pub(crate) use self::interface::{Field, Head, Item, Kind, Purpose, Record, Routine};
pub(crate) use self::pieces::rank;
use super::inlined::{Inlined, Summary, ordered_work};
use super::lanes::{Holder, Lanes};
use super::stage::loads;
use crate::loops::{Builder, I32, Linkage, Value};
use crate::spec::Spec;
use crate::{Chip, Error, Result};

/// What a value of the language is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Values {
    /// One number. The language has arrays and loops.
    Scalars,
    /// Many numbers, each of which gets the same work.
    Tensors,
}

/// The functions for these operations of one recipe, each after those that it calls.
pub(crate) fn routines(specs: &[Spec], values: Values, chip: Option<Chip>) -> Result<Vec<Routine>> {
    let portable = Target {
        registers: Registers::Portable,
        ..Target::default()
    };
    let target = chip.map_or(portable.clone(), Chip::target);
    let inlined = |operation| {
        let mut spec = specs[0].clone();
        spec.signature.operation = operation;
        Inlined::new(&spec, &target, |program| program.for_scalars())
    };
    let wide = |dtype: &Dtype| {
        let format = dtype.format();
        [
            (&Format::F32, &format.into()),
            (&format.into(), &Format::F32),
        ]
        .map(|(from, to)| conversion(from, to, Cast::IEEE, &target))
    };
    // A summary's parameter starts with its tile's name.
    let mut tiles = specs[0].signature.definition().tiling.outer.iter();
    if let Some((name, _)) = tiles.find(|own| ["in", "out", "field"].contains(&&*own.0)) {
        return Err(Error::Choice(format!(
            "source code starts other names with `{name}_`, so the tile `{name}` needs another name"
        )));
    }
    let source = Source {
        quantize: inlined(Operation::Quantize)?,
        dequantize: inlined(Operation::Dequantize)?,
        wide: Dtype::ALL
            .iter()
            .map(|dtype| (*dtype, wide(dtype)))
            .collect(),
        values,
    };
    let does = |operation| {
        specs
            .iter()
            .any(|spec| spec.signature.operation == operation)
    };
    let mut routines = stand_ins(&target, &portable)?;
    if does(Operation::Quantize) || does(Operation::FakeQuantize) {
        source.check(specs[0].signature.recipe.name())?;
        routines.extend(source.quantizing_pieces()?);
    }
    if does(Operation::Dequantize) || does(Operation::FakeQuantize) {
        routines.push(source.decode()?);
    }
    for spec in specs.iter().filter(|_| values == Values::Scalars) {
        let steps = match spec.signature.operation {
            Operation::Quantize => &source.quantize,
            Operation::Dequantize => &source.dequantize,
            other => &inlined(other)?,
        };
        routines.push(source.block(steps)?);
    }
    Ok(routines)
}

/// For each of a chip's conversions, portable code with the same results.
fn stand_ins(chip: &Target, portable: &Target) -> Result<Vec<Routine>> {
    let mut routines = Vec::new();
    for own in &chip.conversions {
        let format = Format::from(own.format);
        let value = Item::Value(Field::new("value", Kind::Float, Scope::Element));
        let code = Item::Value(Field::new("code", Kind::of(format.clone()), Scope::Element));
        let cast = if own.excess == Excess::Overflows {
            Cast::IEEE
        } else {
            Cast::SATURATING
        };
        let to = Head::new(format!("to_{format}"), Purpose::ToFormat(own.format), "");
        let from = Head::new(
            format!("from_{format}"),
            Purpose::FromFormat(own.format),
            "",
        );
        for (head, program) in [
            (
                to.takes([value.clone()]).gives(code.clone()),
                conversion(&Format::F32, &format, cast, portable),
            ),
            (
                from.takes([code]).gives(value),
                conversion(&format, &Format::F32, Cast::IEEE, portable),
            ),
        ] {
            let b = &Builder::default();
            routines.push(routine(b, head, |given| {
                vec![apply(&program, given[0][0])]
            })?);
        }
    }
    Ok(routines)
}

struct Source {
    quantize: Inlined,
    dequantize: Inlined,
    /// For each wide type, the conversions from f32 and to it.
    wide: Vec<(Dtype, [Program; 2])>,
    values: Values,
}

impl Source {
    fn definition(&self) -> &Definition {
        self.quantize.definition()
    }

    /// Whether the cast must see its elements in order.
    fn keeps_order(&self) -> bool {
        let Inlined {
            cast, summaries, ..
        } = &self.quantize;
        !cast.loops.is_empty() || summaries.iter().any(|own| own.is_ordered)
    }

    /// Refuses a recipe that the language cannot quantize with.
    fn check(&self, name: &str) -> Result<()> {
        let sums_rows = !self.quantize.row_terms.is_empty();
        if self.values == Values::Scalars || !(sums_rows || self.keeps_order()) {
            return Ok(());
        }
        let cause = if sums_rows {
            "has a `row_sum`"
        } else {
            ordered_work(self.definition(), None)
        };
        Err(Error::Choice(format!(
            "`{name}` {cause}, and Triton takes elements in any order, so it can only dequantize: \
             to quantize, use C or a whole kernel"
        )))
    }

    /// Whether only a block that is the whole tensor can find what belongs to the tensor.
    fn needs_whole_tensor(&self) -> bool {
        let Inlined {
            cast, summaries, ..
        } = &self.quantize;
        let follows_tiles = |own: &Summary| own.follows_loops || own.depth > 0;
        let is_out_of_reach = |own: &Summary| follows_tiles(own) && self.keeps_order();
        self.definition().tiling.tile == Tile::TENSOR
            || cast.loops.iter().any(|own| own.scope <= Scope::Band)
            || summaries
                .iter()
                .any(|own| own.scope == Scope::Tensor && is_out_of_reach(own))
    }

    /// Whether a reduction takes the tensor row by row. A block goes tile by tile, so it leaves that
    /// to a summary.
    fn goes_by_rows(&self, is_ordered: bool, scope: Scope) -> bool {
        is_ordered && scope == Scope::Tensor && self.definition().tiling.tile != Tile::TENSOR
    }

    /// One value of a port. `x` names the step's input or output.
    fn field(&self, port: Port, x: &str) -> Field {
        let signature = &self.quantize.spec.signature;
        // Prefixes keep a recipe's own names from the language's keywords, and from ours.
        let (name, kind) = match port {
            Port::Input | Port::Output => (x.to_owned(), Kind::Float),
            Port::Part(part) => {
                let stored = self.definition().stored(part);
                let prefix = if Part::FIELDS.contains(&part) {
                    "field_"
                } else {
                    ""
                };
                (
                    format!("{prefix}{}", stored.name),
                    Kind::of(stored.format.clone()),
                )
            }
            Port::Extra(number) => {
                let extra = &signature.extras()[number];
                let prefix = if extra.is_output { "out" } else { "in" };
                (format!("{prefix}_{}", extra.name), Kind::Float)
            }
            Port::Handed(number) => (format!("row_sum_{number}"), Kind::Float),
            Port::RowLength => ("row_length".to_owned(), Kind::Unsigned(I32)),
            Port::Keys(_) => unreachable!("source code has no step that gathers"),
        };
        Field {
            port: Some(port),
            ..Field::new(&name, kind, signature.scope_of(port))
        }
    }

    /// The type of a port whose values pass as f32s. `x` is that of the step's input or output.
    fn dtype(&self, port: Port, x: Dtype) -> Dtype {
        match port {
            Port::Input | Port::Output => x,
            Port::Extra(number) => self.definition().extras[number].dtype,
            _ => Dtype::F32,
        }
    }

    /// The code of the nearest value of a wide type.
    fn narrowed<'b>(&'b self, value: Value<'b>, dtype: Dtype) -> Value<'b> {
        self.convert(value, dtype, 0)
    }

    /// The f32 that a wide type's code stands for.
    fn widened<'b>(&'b self, code: Value<'b>, dtype: Dtype) -> Value<'b> {
        self.convert(code, dtype, 1)
    }

    fn convert<'b>(&'b self, value: Value<'b>, dtype: Dtype, direction: usize) -> Value<'b> {
        match self.wide.iter().find(|own| own.0 == dtype) {
            Some((_, programs)) if dtype != Dtype::F32 => apply(&programs[direction], value),
            _ => value,
        }
    }
}

/// Writes a function. `write` gets the values of each parameter.
fn routine<'b>(
    b: &'b Builder,
    head: Head,
    write: impl FnOnce(&[&[Value<'b>]]) -> Vec<Value<'b>>,
) -> Result<Routine> {
    let types = Vec::from_iter(head.params.iter().map(Item::types));
    let body = b.function_of_groups(head.name.clone(), Linkage::Local, &types, write)?;
    Ok(Routine { head, body })
}

fn scalar_lanes<'b>(b: &'b Builder, program: &'b Program) -> Lanes<'b> {
    Lanes::new(b, program, Holder::Thread { x: b.value(I32, 0) }, 1)
}

/// What a program with one load and one store makes of a code.
fn apply<'b>(program: &'b Program, code: Value<'b>) -> Value<'b> {
    let mut lanes = scalar_lanes(code.b, program);
    lanes.set(input_of(program), code);
    lanes.get(program.stores[0].value)
}

fn input_of(program: &Program) -> Lane {
    let mut loads = loads(program, Level::Element);
    loads.next().expect("the program reads its input").1
}
