//! One kernel beside the reference evaluator's.

use narrowcast_ir::internal::Extreme::Amax;
use narrowcast_ir::internal::Port;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::case::{Content, TestCase};
use super::tally::Tally;
use super::version_1;
use crate::analysis::probe::{CodeGrid, Frame, Hex, Numbers, ValueKind, quantizer_for};
use crate::{Backend, Kernel, KernelBuilder, Operation, Outputs, Per, Result, RunOptions, Tile};

pub(crate) struct KernelCheck {
    pub kernel: Kernel,
    reference: Kernel,
    /// Makes the parts that are dequantized.
    quantizer: Kernel,
    /// The recipe's inputs that are not generated.
    pub numbers: Numbers,
}

/// What the reference evaluator makes of one case.
pub(crate) struct Answer {
    pub frame: Frame,
    /// The recipe's inputs.
    given: Vec<CodeGrid>,
    /// The parts that are dequantized, if that is the operation.
    pub stored: Vec<CodeGrid>,
    pub expected: Vec<CodeGrid>,
}

impl Answer {
    /// What the kernel reads.
    pub fn read<'a>(&'a self, input: &'a CodeGrid) -> Vec<&'a CodeGrid> {
        if self.stored.is_empty() {
            [input].into_iter().chain(&self.given).collect()
        } else {
            self.stored.iter().collect()
        }
    }

    /// Outputs to start from, so that any bit that the kernel does not write shows.
    pub fn wrong_in_every_bit(&self) -> Vec<CodeGrid> {
        let mut wrong = self.expected.clone();
        wrong
            .iter_mut()
            .flat_map(|grid| &mut grid.bytes)
            .for_each(|byte| *byte = !*byte);
        wrong
    }
}

impl KernelCheck {
    pub fn new(kernel: Kernel) -> Result<Self> {
        Ok(Self {
            reference: KernelBuilder::of(kernel.spec().clone())
                .backend(Backend::Reference)
                .compile()?,
            quantizer: quantizer_for(&kernel)
                .backend(Backend::Reference)
                .compile()?,
            numbers: Numbers::new(),
            kernel,
        })
    }

    pub fn name(&self) -> String {
        let packing = self.kernel.spec().packing;
        let signature = self.kernel.signature();
        let operation = match signature.outputs {
            Outputs::Rows => signature.operation.to_string(),
            outputs => format!("{} {outputs}", signature.operation),
        };
        match signature.operation {
            Operation::Quantize => format!("{operation} to {packing}"),
            Operation::Dequantize => format!("{operation} {packing} to {}", signature.output),
            _ => format!("{operation} to {}", signature.output),
        }
    }

    pub fn run(&self, case: &TestCase, input: &CodeGrid, options: &RunOptions) -> Result<Tally> {
        let frame = case.frame(self.kernel.spec());
        let label = frame
            .groups
            .as_ref()
            .map_or_else(|| case.to_string(), |groups| format!("{case}, {groups}"));
        let mut answer = self.answer(case, frame, input, options)?;
        let options = case.options(options);
        let mut found = answer.wrong_in_every_bit();
        let mut tally = Tally::default();
        if let Some(launch) = case.launch {
            let noise = &mut Pcg64Mcg::seed_from_u64(!case.seed);
            let strays = launch.call(
                &self.kernel,
                &answer.frame,
                &answer.read(input),
                &mut found,
                &options,
                noise,
            )?;
            tally.add_strays(strays, &label);
        } else {
            answer
                .frame
                .run(&self.kernel, answer.read(input), &mut found, &options)?;
        }
        for (expected, found) in answer.expected.iter_mut().zip(&found) {
            tally.overflows += version_1::expect_overflows(self.kernel.spec(), expected, found);
        }
        for (expected, found) in answer.expected.iter().zip(&found) {
            tally.compare(expected, found, &label, |at| {
                self.cause(expected, at, input, &answer)
            });
        }
        Ok(tally)
    }

    pub fn answer(
        &self,
        case: &TestCase,
        frame: Frame,
        input: &CodeGrid,
        options: &RunOptions,
    ) -> Result<Answer> {
        let options = case.options(options);
        let mut rng = Pcg64Mcg::seed_from_u64(case.seed);
        let mut given = frame.extra_inputs(&self.quantizer)?;
        for grid in &mut given {
            match self.numbers.get(&grid.name) {
                Some(&number) => grid.fill(number),
                None => case.fill(grid, &self.kernel),
            }
        }
        let mut answer = Answer {
            frame,
            given,
            stored: Vec::new(),
            expected: Vec::new(),
        };
        if self.kernel.signature().operation == Operation::Dequantize {
            answer.stored =
                self.stored(case, &answer.frame, answer.read(input), &options, &mut rng)?;
        }
        let mut expected = answer.frame.outputs(&self.reference)?;
        expected
            .iter_mut()
            .for_each(|grid| rng.fill_bytes(&mut grid.bytes));
        answer
            .frame
            .run(&self.reference, answer.read(input), &mut expected, &options)?;
        Ok(Answer { expected, ..answer })
    }

    /// What the kernel dequantizes: the quantized input, or bytes that no quantizer would write.
    fn stored(
        &self,
        case: &TestCase,
        frame: &Frame,
        read: Vec<&CodeGrid>,
        options: &RunOptions,
        rng: &mut impl Rng,
    ) -> Result<Vec<CodeGrid>> {
        let mut stored = frame.outputs(&self.quantizer)?;
        frame.run(&self.quantizer, read, &mut stored, options)?;
        stored.retain(|grid| matches!(grid.port, Port::Part(_)));
        for grid in &mut stored {
            // Random codes under ordinary scales reach the fast paths that random scales turn off.
            let is_random = match case.content {
                Content::Values(ValueKind::RandomBits) => true,
                Content::Values(ValueKind::OneSign) => grid.per == Per::Element,
                _ => false,
            };
            if is_random {
                rng.fill_bytes(&mut grid.bytes);
            }
        }
        Ok(stored)
    }

    /// What the kernel read to make one entry of `written`, as far as a few words can say.
    pub fn cause(
        &self,
        written: &CodeGrid,
        [row, column]: [usize; 2],
        input: &CodeGrid,
        answer: &Answer,
    ) -> Option<String> {
        let spec = self.kernel.spec();
        let read = answer.read(input);
        let placement = spec.placement(written.port)?;
        if placement.is_transposed || read.iter().chain([&written]).any(|grid| grid.is_flat) {
            return None;
        }
        let amax = |per, tile: Tile, place: [usize; 2]| {
            let elements = input
                .positions()
                .filter(|&element| tile.index(element) == place);
            format!(
                "{per} amax {:?}",
                Amax.of(elements.map(|element| input.value(element)))
                    .unwrap_or(0.0)
            )
        };
        let entry = |grid: &&CodeGrid| {
            format!(
                "{} {}",
                grid.name,
                Hex(&grid.format, grid.code(grid.entry_of([row, column])))
            )
        };
        // The input's amax says nothing of other elements, or of another output's tiles.
        let has_amax = answer.stored.is_empty()
            && answer.frame.groups.is_none()
            && !spec.holds_x()
            && spec.signature.outputs.axes().len() == 1;
        if written.per != Per::Element {
            return has_amax.then(|| amax(written.per, placement.tile, [row, column]));
        }
        let tile = spec.signature.tile(spec.first_upright_axis());
        let amax = has_amax.then(|| amax(Per::Tile, tile, tile.index([row, column])));
        Some(
            read.iter()
                .map(entry)
                .chain(amax)
                .collect::<Vec<_>>()
                .join(", "),
        )
    }
}
