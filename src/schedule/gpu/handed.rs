//! The arrays of the workspace in which a kernel's fits find `x` and leave their results.

use narrowcast_ir::internal::{Axis, Port, Scope};
use narrowcast_ir::{Per, Tile};

use super::tiled::sides;
use crate::layout::Placement;
use crate::spec::Spec;

/// An array of one output. It is row-major in the rows and columns of that output's codes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HandedArray {
    pub axis: Axis,
    /// `Input` stands for `x`.
    pub port: Port,
    pub placement: Placement,
}

impl HandedArray {
    pub fn all(spec: &Spec) -> Vec<Self> {
        let signature = &spec.signature;
        let results = signature.fits().iter().flat_map(|fit| &fit.results);
        let mut ports = Vec::from_iter(results.map(|&number| Port::Handed(number)));
        ports.extend((!ports.is_empty() && spec.holds_x()).then_some(Port::Input));
        let array = |axis, port| {
            let scope = signature.scope_of(port);
            let per = if scope == Scope::Element {
                Per::Element
            } else {
                Per::Tile
            };
            let bits = if port == Port::Input {
                signature.definition().x_type.format().bits()
            } else {
                32
            };
            Self {
                axis,
                port,
                placement: Placement::new(per, bits, signature.tiling(axis).shape(scope)),
            }
        };
        let axes = signature.outputs.axes().iter();
        axes.flat_map(|&axis| ports.iter().map(move |&port| array(axis, port)))
            .collect()
    }
}

/// The sides that a tile of an output's codes has in the input.
pub(super) fn upright(axis: Axis, tile: Tile) -> [Option<u64>; 2] {
    sides(if axis == Axis::Transposed {
        tile.turned()
    } else {
        tile
    })
}
