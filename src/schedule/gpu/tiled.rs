//! One output's lane program, divided into the work of the tensor, the tiles and the chunks.

use narrowcast_ir::Tile;
use narrowcast_ir::internal::lane::{Fold, Op, Program, Tier};
use narrowcast_ir::internal::{Axis, Level, Port, Signature, Step, Value};

use super::plan::Keys;
use super::work::{ElementWork, HotAndCold, MAX_UNROLLED_OPERATIONS, operations, results};
use crate::Result;
use crate::schedule::nest::Nest;
use crate::schedule::stage::{Stage, frontier, loads};

#[derive(Debug)]
pub(crate) struct Tiled {
    pub axis: Axis,
    /// The rotation that `x` goes through before the cast.
    pub rotation: Option<ElementWork>,
    pub program: Program,
    /// A tile's height and width, in the rows and columns of the codes. `None` is the whole extent.
    pub size: [Option<u64>; 2],
    pub has_tiles: bool,
    pub tensor: Stage,
    /// The slot of this output's first tensor-wide reduction.
    pub first_slot: usize,
    /// The work for each tile: it hands down what the hot tier needs, and loads from memory.
    pub tile: Stage,
    /// How many tiles share an entry, for each array that is read or written by the tile.
    pub spans: Vec<(Port, Tile)>,
    /// The fits that run before the cast.
    pub fits: Vec<Nest>,
    /// Runs on all of a thread's chunks while they are in registers.
    pub hot: Option<Tier>,
    /// Runs in a loop over the chunks that the hot tier left.
    pub cold: Option<Tier>,
    /// The ports that have an entry for each element and are read, with their loads.
    pub element_loads: Vec<(Port, Value)>,
    /// The work that replaces both tiers, if the kernel undoes a rotation.
    pub unrotation: Option<Unrotation>,
}

/// The work on elements of a kernel that undoes a rotation. Values stay in registers from the first
/// to the last.
#[derive(Debug)]
pub(crate) struct Unrotation {
    /// The cast, in the output's own program.
    pub cast: HotAndCold,
    pub unrotate: ElementWork,
    pub narrow: ElementWork,
}

impl Tiled {
    /// Divides a step's program. `step` is a `Main`, or `Observe`, which sees `x` as the first
    /// output does.
    pub fn new(
        signature: &Signature,
        step: Step,
        first_slot: usize,
        program_of: &dyn Fn(Step) -> Result<Program>,
    ) -> Result<Self> {
        let axis = if let Step::Main(axis) = step {
            axis
        } else {
            signature.outputs.axes()[0]
        };
        let rotation = signature
            .rotation(axis)
            .map(|_| program_of(Step::Rotate(axis)))
            .transpose()?;
        let mut program = program_of(step)?;
        let fits = (0..signature.fits().len())
            .filter(|_| step != Step::Observe)
            .map(|number| Step::Fit(axis, number));
        let fits = fits
            .map(|fit| Nest::new(signature, fit, program_of(fit)?))
            .collect::<Result<_>>()?;
        let unrotation = match (step, signature.undone_rotation()) {
            (Step::Main(_), Some(_)) => Some(Unrotation {
                cast: HotAndCold::of(&mut program),
                unrotate: ElementWork::new(program_of(Step::Unrotate)?),
                narrow: ElementWork::new(program_of(Step::Narrow)?),
            }),
            _ => None,
        };

        let mut tiers = program.tiers();
        let hot =
            (operations(&program, &tiers[0]) <= MAX_UNROLLED_OPERATIONS).then(|| tiers.remove(0));
        let of_hot = hot
            .iter()
            .flat_map(|tier| results(&program, tier))
            .collect();
        let tile = Stage::new(
            &program,
            Level::Tile,
            frontier(&program, of_hot, Level::Tile, |_| true),
        );
        let has_tiles =
            !(tile.reductions.is_empty() && tile.loads.is_empty() && tile.stores.is_empty());
        let ports = loads(&program, Level::Tile)
            .map(|(port, _)| port)
            .chain(tile.stores.iter().map(|store| store.port));
        let spans = ports
            .map(|port| (port, signature.span_of(step, port)))
            .collect();
        Ok(Self {
            axis,
            rotation: rotation.map(ElementWork::new),
            size: if has_tiles {
                sides(signature.tile(axis))
            } else {
                [Some(1); 2]
            },
            has_tiles,
            tensor: Stage::new(&program, Level::Tensor, Vec::new()),
            first_slot,
            tile,
            spans,
            fits,
            hot,
            cold: tiers.pop(),
            element_loads: loads(&program, Level::Element).collect(),
            unrotation,
            program,
        })
    }

    pub fn keys(&self, stage: &Stage) -> Keys {
        let is_ordered =
            |&key: &Value| matches!(self.program[key].op, Op::Reduce(Fold::FirstMax, _));
        Keys {
            count: stage.reductions.len() as u8,
            is_ordered: stage.reductions.iter().any(is_ordered),
        }
    }

    /// The lane operations for each tile, with the few that find it.
    pub fn tile_operations(&self) -> u64 {
        let of_tiles = self
            .program
            .values()
            .filter(|&value| self.program[value].level == Level::Tile);
        if self.has_tiles {
            of_tiles.count() as u64 + 8
        } else {
            0
        }
    }
}

/// A tile's height and width. `None` is the whole extent.
pub(super) fn sides(tile: Tile) -> [Option<u64>; 2] {
    tile.sides()
        .map(|side| side.fixed().map(|size| size as u64))
}
