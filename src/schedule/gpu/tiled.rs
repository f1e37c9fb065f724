//! One output's lane program, divided into the work of the tensor, the tiles and the chunks.

use narrowcast_ir::Extent;
use narrowcast_ir::internal::lane::{Fold, Op, Program, Tier};
use narrowcast_ir::internal::{Axis, Level, Port, Signature, Step, Value};

use super::plan::Keys;
use super::work::{ElementWork, HotAndCold, MAX_UNROLLED_OPERATIONS, operations, results};
use crate::Result;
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
    /// For each candidate of a search: the load of a tile's error, and the work that gives an
    /// element's share of it.
    pub trials: Vec<(Value, HotAndCold)>,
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
        let mut trials = Vec::new();
        for (port, error) in loads(&program, Level::Tile).collect::<Vec<_>>() {
            if let Port::Sum(candidate) = port {
                let trial = ElementWork::new(program_of(Step::Trial(axis, candidate))?);
                trials.push((error, trial.tiers.moved(&trial.program, &mut program)));
            }
        }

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
        let mut tile = Stage::new(
            &program,
            Level::Tile,
            frontier(&program, of_hot, Level::Tile, |_| true),
        );
        tile.loads
            .retain(|&load| trials.iter().all(|&(error, _)| error != load));

        let has_tiles = !(tile.reductions.is_empty()
            && tile.loads.is_empty()
            && tile.stores.is_empty()
            && trials.is_empty());
        let side = |extent| {
            if let Extent::Fixed(size) = extent {
                Some(size as u64)
            } else {
                None
            }
        };
        let shape = signature.tile(axis);
        Ok(Self {
            axis,
            rotation: rotation.map(ElementWork::new),
            size: if has_tiles {
                [side(shape.rows), side(shape.columns)]
            } else {
                [Some(1); 2]
            },
            has_tiles,
            tensor: Stage::new(&program, Level::Tensor, Vec::new()),
            first_slot,
            tile,
            trials,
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
