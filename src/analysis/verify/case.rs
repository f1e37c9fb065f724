//! The tensors that kernels are checked on.

use std::fmt;

use narrowcast_ir::internal::Port;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::launch::DeviceLaunch;
use crate::analysis::probe::{CodeGrid, Frame, RowGroups, ValueKind, shape_for};
use crate::spec::Spec;
use crate::{Dtype, Kernel, Per, Recipe, RunOptions};

/// Empty, thinner than any vector, and just beside the widths that vector loops like.
const SMALL_SHAPES: [[usize; 2]; 12] = [
    [0, 0],
    [0, 5],
    [3, 0],
    [1, 1],
    [1, 7],
    [37, 1],
    [5, 3],
    [2, 33],
    [3, 127],
    [4, 256],
    [261, 9],
    [2, 4099],
];
/// Enough work for a kernel to spread over threads.
const LARGE_SHAPE: [usize; 2] = [263, 1027];
/// Crosses the blocks of column outputs and of scale layouts, and leaves each of several groups
/// some tiles.
const TALL_SHAPE: [usize; 2] = [275, 147];
const MAX_GROUPS: usize = 6;
/// Empty, aligned and ragged. Two are more than one block of a GPU takes.
const PLACED_SHAPES: [[usize; 2]; 3] = [[0, 5], [130, 256], [19, 531]];

/// How to make one tensor, and the settings of the calls on it.
pub(crate) struct TestCase {
    pub content: Content,
    pub shape: [usize; 2],
    pub seed: u64,
    pub origin: [u64; 2],
    /// `None` for a call on the host's buffers.
    pub launch: Option<DeviceLaunch>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Content {
    Values(ValueKind),
    /// Consecutive bit patterns, starting with this one.
    Patterns(u32),
}

impl TestCase {
    /// Each kind of values on each awkward shape.
    pub fn awkward(recipe: &Recipe, has_tall_blocks: bool, seed: u64) -> Vec<Self> {
        let shapes = SMALL_SHAPES
            .into_iter()
            .chain([shape_for(recipe.outermost_tile(), [19, 531])]);
        let shapes = shapes.chain(has_tall_blocks.then_some(TALL_SHAPE));
        let all =
            shapes.flat_map(|shape| ValueKind::ALL.iter().map(move |&values| (values, shape)));
        let mut rng = Pcg64Mcg::seed_from_u64(seed);
        let mut case = |(values, shape)| {
            let origin = if rng.random() { [0, 0] } else { rng.random() };
            Self {
                content: Content::Values(values),
                shape,
                seed: rng.random(),
                origin,
                launch: None,
            }
        };
        all.chain([(ValueKind::Outliers, LARGE_SHAPE)])
            .map(&mut case)
            .collect()
    }

    /// Each way to launch a GPU kernel, on a few shapes.
    pub fn launches(seed: u64) -> Vec<Self> {
        let mut rng = Pcg64Mcg::seed_from_u64(seed);
        let all = PLACED_SHAPES
            .into_iter()
            .flat_map(|shape| DeviceLaunch::ALL.map(|launch| (shape, Some(launch))));
        // Only a call on the host's buffers gives so small a tensor the code for large ones.
        let all = [(PLACED_SHAPES[1], None)].into_iter().chain(all);
        let content = Content::Values(ValueKind::Outliers);
        all.map(|(shape, launch)| Self {
            content,
            shape,
            seed: rng.random(),
            origin: rng.random(),
            launch,
        })
        .collect()
    }

    /// Every bit pattern once. The tensors are small, so that few values share a tensor-wide scale
    /// with NaN.
    pub fn exhaustive(input: Dtype, seed: u64) -> Vec<Self> {
        let shape @ [rows, columns] = if input == Dtype::F32 {
            [64, 4096]
        } else {
            [2, 512]
        };
        let firsts = (0..=u32::MAX >> (32 - input.format().bits())).step_by(rows * columns);
        let case = |first: u32| {
            let origin = [u64::from(first) / columns as u64, 0];
            Self {
                content: Content::Patterns(first),
                shape,
                seed,
                origin,
                launch: None,
            }
        };
        firsts.map(case).collect()
    }

    /// The case without its last columns, if the kernel has ggml's blocks and those fill none.
    pub fn in_whole_blocks(&self, spec: &Spec) -> Option<Self> {
        let [rows, columns] = self.shape;
        let spare = columns % spec.block_layout()?.elements;
        (spare > 0).then_some(Self {
            shape: [rows, columns - spare],
            ..*self
        })
    }

    pub fn options(&self, shared: &RunOptions) -> RunOptions {
        shared
            .clone()
            .seed(self.seed)
            .origin(self.origin[0], self.origin[1])
    }

    /// A kernel that takes groups mostly gets uneven ones, and else a stack or none.
    pub fn frame(&self, spec: &Spec) -> Frame {
        let mut rng = Pcg64Mcg::seed_from_u64(self.seed);
        let rows = self.shape[0];
        let count = rng.random_range(1..=MAX_GROUPS);
        let groups = match rng.random_range(0..8) {
            0 => None,
            choice if choice <= 2 || !spec.takes_group_ends() => (count..=rows.max(count))
                .find(|&count| rows.is_multiple_of(count))
                .map(RowGroups::Stack),
            _ => Some(RowGroups::uneven(rows as u32, count, &mut rng)),
        };
        Frame {
            shape: self.shape,
            groups: groups.filter(|_| spec.is_grouped),
        }
    }

    /// Fills one of the recipe's inputs. It is of the tensor's kind for some seeds, and else
    /// ordinary, since two strange factors leave little but NaN.
    pub fn fill(&self, grid: &mut CodeGrid, kernel: &Kernel) {
        let Port::Extra(number) = grid.port else {
            return;
        };
        let mut rng = Pcg64Mcg::seed_from_u64(self.seed.wrapping_add(1 + number as u64));
        let (values, is_magnitude) = match self.content {
            Content::Values(values) if rng.random_ratio(1, 3) => (values, false),
            _ => (
                ValueKind::Gaussian,
                matches!(grid.per, Per::Tile | Per::Tensor),
            ),
        };
        let (recipe, dtype) = (kernel.recipe(), kernel.extras()[number].dtype);
        let drawn = values.tensor(
            recipe.tile(),
            recipe.format(),
            dtype,
            grid.shape,
            rng.random(),
        );
        let mask = if is_magnitude {
            u32::MAX >> (33 - grid.entry_bits)
        } else {
            u32::MAX
        };
        grid.set_codes(
            drawn
                .positions()
                .map(|position| drawn.code(position) & mask),
        );
    }

    pub fn elements(&self) -> u64 {
        (self.shape[0] * self.shape[1]) as u64
    }

    pub fn tensor(&self, recipe: &Recipe, input: Dtype) -> CodeGrid {
        match self.content {
            Content::Values(values) => {
                values.tensor(recipe.tile(), recipe.format(), input, self.shape, self.seed)
            }
            Content::Patterns(first) => CodeGrid::input(input, self.shape, first..=u32::MAX),
        }
    }
}

impl fmt::Display for TestCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [rows, columns] = self.shape;
        match self.content {
            Content::Values(values) => write!(f, "{rows} x {columns}, {values}"),
            Content::Patterns(first) => write!(f, "{rows} x {columns}, patterns from {first:#x}"),
        }?;
        self.launch.map_or(Ok(()), |launch| write!(f, ", {launch}"))
    }
}
