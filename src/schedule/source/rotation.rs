//! The piece that rotates a run of elements.

use narrowcast_ir::internal::lane::{FloatOp, Op, Program};
use narrowcast_ir::internal::{Port, Scope, Value as Lane};

use super::{Field, Head, Item, Purpose, Routine, Source, Values, input_of, routine, scalar_lanes};
use crate::Result;
use crate::loops::{Builder, I32, Value};
use crate::schedule::lanes::Lanes;

impl Source {
    pub(super) fn rotate(&self, program: &Program) -> Result<Routine> {
        let b = &Builder::default();
        let size = program.run();
        let x_type = self.definition().x_type;
        let x = self.field(Port::Input, "x");
        let is_butterfly = |&lane: &Lane| matches!(program[lane].op, Op::Butterfly(_));
        let butterflies = Vec::from_iter(program.values().filter(is_butterfly));
        let before = |x, column| {
            let mut lanes = at_column(program, column);
            lanes.set(input_of(program), self.narrowed(x, x_type));
            lanes.get(program[butterflies[0]].args[0])
        };
        let after = |sum, column| {
            let mut lanes = at_column(program, column);
            lanes.set(butterflies[butterflies.len() - 1], sum);
            self.widened(lanes.get(program.stores[0].value), x_type)
        };

        if self.values == Values::Tensors {
            let doc = format!(
                "Rotates each run of {size} along the last axis. `column` counts along that axis."
            );
            let column = Item::Value(Field::number("column", Scope::Element));
            let head =
                Head::new("rotate", Purpose::Rotate, doc).takes([Item::Value(x.clone()), column]);
            return routine(b, head.gives(Item::Value(x)), |given| {
                let mix = |x, &lane: &Lane| Value::lanewise(program[lane].op.clone(), &[x], I32);
                let sum = butterflies
                    .iter()
                    .fold(before(given[0][0], given[1][0]), mix);
                vec![after(sum, given[1][0])]
            });
        }

        let doc = format!(
            "Rotates the `x` of a run of {size} elements in place. The other pieces take the results."
        );
        let head = Head::new("rotate", Purpose::Rotate, doc).takes([Item::Array {
            entries: x,
            is_written: true,
        }]);
        routine(b, head, |given| {
            let run = given[0][0];
            let places = b.range(0, size, 1);
            places.each(|place| (run + place).store(before((run + place).load(I32), place)));
            for distance in (0..size.ilog2()).map(|round| 1_usize << round) {
                b.range(0, size / 2, 1).each(|pair| {
                    let first = run + (pair + pair.round_down(distance));
                    let both = [first, first + distance].map(|entry| entry.load(I32));
                    first.store(Value::lanewise(Op::Float(FloatOp::Add), &both, I32));
                    (first + distance).store(Value::lanewise(Op::Float(FloatOp::Sub), &both, I32));
                });
            }
            places.each(|place| (run + place).store(after((run + place).load(I32), place)));
            Vec::new()
        })
    }
}

/// Lanes that know the program's patterns for an element in this column.
fn at_column<'b>(program: &'b Program, column: Value<'b>) -> Lanes<'b> {
    let b = column.b;
    let mut lanes = scalar_lanes(b, program);
    for lane in program.values() {
        if let Op::Pattern { run, places, bits } = program[lane].op {
            let place = column & (run - 1);
            let [low, high] = [places as u64, (places >> 64) as u64];
            let word = if run > 64 {
                place.is_below(64).select(low, high)
            } else {
                b.word(low)
            };
            lanes.set(
                lane,
                (word >> (place & 63) & 1).select(b.value(I32, bits), 0),
            );
        }
    }
    lanes
}
