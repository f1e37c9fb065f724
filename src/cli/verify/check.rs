//! One kernel beside the reference evaluator's.

use narrowcast_ir::internal::Reduction::Amax;
use narrowcast_ir::internal::{Level, Port, Summary};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::case::{Case, Content};
use super::tally::Tally;
use crate::cli::probe::{Grid, Hex, Values, call, outputs};
use crate::{Backend, Dtype, Kernel, Operation, Packing, Recipe, Result, RunOptions};

pub(super) struct Check {
    pub kernel: Kernel,
    reference: Kernel,
    /// Makes the parts that are dequantized.
    quantizer: Kernel,
}

impl Check {
    pub fn new(
        recipe: &Recipe,
        operation: Operation,
        input: Dtype,
        output: Dtype,
        packing: Packing,
        backend: Backend,
    ) -> Result<Self> {
        let builder = |operation| Kernel::builder(recipe, operation, input).packing(packing);
        Ok(Self {
            kernel: builder(operation).output(output).backend(backend).compile()?,
            reference: builder(operation).output(output).backend(Backend::Reference).compile()?,
            quantizer: builder(Operation::Quantize).backend(Backend::Reference).compile()?,
        })
    }

    pub fn name(&self) -> String {
        let (packing, signature) = (self.kernel.spec().packing, self.kernel.signature());
        match signature.operation {
            Operation::Quantize => format!("quantize to {packing}"),
            Operation::Dequantize => format!("dequantize {packing} to {}", signature.output),
            operation => format!("{operation} to {}", signature.output),
        }
    }

    pub fn run(&self, case: &Case, input: &Grid, options: &RunOptions) -> Result<Tally> {
        let options = options.clone().seed(case.seed).origin(case.origin[0], case.origin[1]);
        let mut rng = Pcg64Mcg::seed_from_u64(case.seed);
        let stored = self.stored(case, input, &options, &mut rng)?;

        let mut expected = outputs(&self.reference, input.shape)?;
        expected.iter_mut().for_each(|grid| rng.fill_bytes(&mut grid.bytes));
        call(&self.reference, input, &stored, &mut expected, &options)?;

        // Every bit starts out wrong, so any that the kernel does not write shows.
        let mut found = expected.clone();
        found.iter_mut().flat_map(|grid| &mut grid.bytes).for_each(|byte| *byte = !*byte);
        call(&self.kernel, input, &stored, &mut found, &options)?;

        let mut tally = Tally::default();
        for (expected, found) in expected.iter().zip(&found) {
            tally.compare(expected, found, case, |at| self.cause(expected.port, at, input, &stored));
        }
        Ok(tally)
    }

    /// What the kernel dequantizes, if it does: the quantized input, or bytes that no quantizer would write.
    fn stored(
        &self,
        case: &Case,
        input: &Grid,
        options: &RunOptions,
        rng: &mut impl Rng,
    ) -> Result<Vec<Grid>> {
        if self.kernel.signature().operation != Operation::Dequantize {
            return Ok(Vec::new());
        }
        let mut stored = outputs(&self.quantizer, input.shape)?;
        call(&self.quantizer, input, &[], &mut stored, options)?;
        for grid in &mut stored {
            // Random codes under ordinary scales reach the fast paths that random scales turn off.
            let is_random = match case.content {
                Content::Values(Values::RandomBits) => true,
                Content::Values(Values::OneSign) => grid.port.level() == Level::Element,
                _ => false,
            };
            if is_random {
                rng.fill_bytes(&mut grid.bytes);
            }
        }
        Ok(stored)
    }

    /// What the kernel read to make one entry of `port`.
    fn cause(&self, port: Port, [row, column]: [usize; 2], input: &Grid, stored: &[Grid]) -> String {
        let tile = self.kernel.recipe().tile();
        let (height, width) = (tile.rows.size(input.shape[0]), tile.columns.size(input.shape[1]));
        let tile_of = |[row, column]: [usize; 2]| [row / height, column / width];
        let place_in = |level, element| match level {
            Level::Element => element,
            Level::Tile => tile_of(element),
            Level::Tensor | Level::Constant => [0, 0],
        };
        let amax = |level, place| {
            let elements = input.positions().filter(|&element| place_in(level, element) == place);
            format!("{level} amax {:?}", Summary::of(elements.map(|element| input.value(element))).get(Amax))
        };
        let entry = |grid: &Grid| {
            format!(
                "{} {}",
                grid.port,
                Hex(&grid.format, grid.code(place_in(grid.port.level(), [row, column])))
            )
        };
        match port.level() {
            _ if !stored.is_empty() => stored.iter().map(entry).collect::<Vec<_>>().join(", "),
            Level::Element => format!("{}, {}", entry(input), amax(Level::Tile, tile_of([row, column]))),
            level => amax(level, [row, column]),
        }
    }
}
