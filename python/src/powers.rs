//! Whether a recipe's values are products, as the scaled matrix multiplications of GPUs take them.

use narrowcast::Part;
use narrowcast_ir::internal::{Binary, Definition, Node};

/// A product of powers of the code and of its tile's scale.
#[derive(Clone, Copy)]
pub struct Powers {
    pub code: i32,
    pub scale: i32,
    /// Whether it also has a factor that is the same throughout the tensor.
    pub has_factor: bool,
}

impl Powers {
    const FACTOR: Self = Self {
        code: 0,
        scale: 0,
        has_factor: true,
    };

    pub fn of_value(definition: &Definition) -> Option<Self> {
        let mut found: Vec<Option<Self>> = vec![None; definition.nodes.len()];
        let part = |code, scale| Self {
            code,
            scale,
            has_factor: false,
        };
        for &id in &definition.value.steps {
            let node = &definition.nodes[id];
            let is_factor = |&operand: &usize| {
                found[operand].is_some_and(|own| own.code == 0 && own.scale == 0)
            };
            found[id] = match *node {
                Node::Stored(Part::Codes) => Some(part(1, 0)),
                Node::Stored(Part::Scales) => Some(part(0, 1)),
                Node::Stored(Part::GlobalScale) => Some(Self::FACTOR),
                Node::Stored(_) => None,
                Node::Binary(Binary::Mul, a, b) => Some(found[a]?.times(found[b]?, 1)?),
                Node::Binary(Binary::Div, a, b) => Some(found[a]?.times(found[b]?, -1)?),
                _ => node
                    .operands()
                    .iter()
                    .all(is_factor)
                    .then_some(Self::FACTOR),
            };
        }
        found[definition.value.result]
    }

    /// `None` if a part would come twice: its powers could cancel where its values do not.
    fn times(self, other: Self, power: i32) -> Option<Self> {
        (self.code * other.code == 0 && self.scale * other.scale == 0).then_some(Self {
            code: self.code + power * other.code,
            scale: self.scale + power * other.scale,
            has_factor: self.has_factor || other.has_factor,
        })
    }
}
