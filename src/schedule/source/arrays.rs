//! The arrays of a function that takes many elements. They are those of a tensor of its shape.

use narrowcast_ir::internal::lane::{Op, Program};
use narrowcast_ir::internal::{Port, Scope};
use narrowcast_ir::{Extent, Part, Per, Tile};

use super::{Item, Kind, Source, rank, scalar_lanes};
use crate::loops::{I8, I32, Type, Value};
use crate::schedule::lanes::Lanes;
use crate::spec::Spec;

/// The ports that these programs load, in the order of parameters.
pub(super) fn ports_read<'a>(programs: impl IntoIterator<Item = &'a Program>) -> Vec<Port> {
    let mut ports = Vec::new();
    for program in programs {
        ports.extend(program.values().filter_map(|lane| match program[lane].op {
            Op::Load(port, ..) => Some(port),
            _ => None,
        }));
    }
    ports.sort_by_key(|&port| rank(port));
    ports.dedup();
    ports
}

impl Source {
    /// The parameter for a port of a function on elements of this shape. One that is read, and has
    /// one value for the tensor or for the only row, is passed as that.
    pub(super) fn array_param(
        &self,
        spec: &Spec,
        shape: Tile,
        port: Port,
        is_written: bool,
    ) -> Item {
        let mut field = self.field(port, if is_written { "output" } else { "input" });
        let is_single = match field.scope {
            _ if is_written => false,
            Scope::Row => shape.rows == Extent::Fixed(1),
            scope => scope == Scope::Tensor,
        };
        if is_single {
            return Item::Value(field);
        }
        match port {
            Port::Part(part) if !Part::FIELDS.contains(&part) => field.name = part.to_string(),
            Port::Part(_) => {}
            _ => {
                let x = if is_written {
                    spec.signature.output
                } else {
                    spec.signature.input
                };
                field.kind = Kind::of(self.dtype(port, x).into());
            }
        }
        Item::Array {
            entries: field,
            is_written,
        }
    }
}

/// A function's parameters for its ports. Offsets count entries, or bits if entries share bytes.
#[derive(Clone)]
pub(super) struct Arrays<'b> {
    pub source: &'b Source,
    pub spec: &'b Spec,
    /// The height and the width.
    pub extent: [Value<'b>; 2],
    pub params: Vec<(Port, Value<'b>)>,
}

impl<'b> Arrays<'b> {
    fn param(&self, port: Port) -> Value<'b> {
        let found = self.params.iter().find(|own| own.0 == port);
        found.expect("each port has a parameter").1
    }

    /// The bits of a port's entries, if several share a byte.
    fn packed_bits(&self, port: Port) -> Option<usize> {
        Some(self.spec.entry_bits(port) as usize).filter(|bits| (1..8).contains(bits))
    }

    fn sides(&self, port: Port) -> [Extent; 2] {
        let scope = self.source.field(port, "").scope;
        self.source.definition().tiling.shape(scope).sides()
    }

    /// The offset from an entry to the one below, and to the one beside it.
    pub fn steps(&self, port: Port) -> [Value<'b>; 2] {
        let b = self.extent[1].b;
        let entries = self.sides(port)[1]
            .fixed()
            .map_or(b.word(1), |side| self.extent[1].div_ceil(side));
        match (self.packed_bits(port), port) {
            (Some(bits), _) => [(entries * bits).round_up(8), b.word(bits)],
            (_, Port::Extra(number))
                if self.source.definition().extras[number].per == Per::Column =>
            {
                [b.word(0), b.word(1)]
            }
            _ => [entries, b.word(1)],
        }
    }

    /// The offset of the entry that holds the element in this row and column.
    pub fn offset(&self, port: Port, element: [Value<'b>; 2]) -> Value<'b> {
        let along =
            |axis: usize| element[axis].index(self.sides(port)[axis]) * self.steps(port)[axis];
        along(0) + along(1)
    }

    pub fn read(&self, port: Port, offset: Value<'b>, ty: Type) -> Value<'b> {
        let param = self.param(port);
        if !param.ty.is_pointer() {
            return self
                .source
                .narrowed(param, self.source.dtype(port, self.spec.signature.input));
        }
        let Some(bits) = self.packed_bits(port) else {
            return (param + offset).load(ty);
        };
        let byte = |bit: Value<'b>| (param + bit / 8).load(I8).unsigned(I32);
        let mut word = byte(offset);
        if !8_usize.is_multiple_of(bits) {
            word = word | byte(offset + (bits - 1)) << 8;
        }
        (word >> (offset % 8).unsigned(I32)).unsigned(I8)
    }

    /// Codes that share bytes must be written from left to right, so that a byte's first code clears
    /// the rest of it.
    pub fn write(&self, port: Port, offset: Value<'b>, value: Value<'b>) {
        let b = offset.b;
        let Some(bits) = self.packed_bits(port) else {
            return (self.param(port) + offset).store(value);
        };
        let byte = self.param(port) + offset / 8;
        let shift = (offset % 8).unsigned(I32);
        let word = value.unsigned(I32) << shift;
        let low = word.unsigned(I8);
        b.either(
            shift,
            || byte.store(byte.load(I8) | low),
            || byte.store(low),
        );
        if !8_usize.is_multiple_of(bits) {
            b.when(shift.is_at_least(9 - bits), || {
                (byte + 1).store((word >> 8).unsigned(I8))
            });
        }
    }

    /// Lanes that know all of a program's loads for one element.
    pub fn lanes_at(&self, program: &'b Program, element: [Value<'b>; 2]) -> Lanes<'b> {
        let mut lanes = scalar_lanes(element[0].b, program);
        for lane in program.values() {
            if let Op::Load(port, _, ty) = program[lane].op {
                lanes.set(lane, self.read(port, self.offset(port, element), ty.into()));
            }
        }
        lanes
    }
}
