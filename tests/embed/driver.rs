//! Takes a tensor through a quantizer. A code generator makes a function of each step, and the
//! loops are here.

use std::any::Any;

use narrowcast::embed::Scope;
use narrowcast::{
    Backend, Dtype, Kernel, KernelBuilder, Layout, Operation, Packing, Part, PartLayout, Parts,
    RunOptions, Tile,
};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::embed::cases::Case;
use crate::fenced::{Fenced, Flush};
use crate::patterns::patterned;
use crate::support::{Narrow, Setup, UNWRITTEN, Wide, assert_same_codes};

/// A function's argument is an array of 64-bit words: addresses, and the position.
#[derive(Clone, Copy)]
pub enum Word {
    Values,
    Results,
    Summary(Scope),
    LaterSummary,
    Position(usize),
    Part(Part),
}

impl Word {
    pub fn index(self) -> usize {
        match self {
            Self::Values => 0,
            Self::Results => 1,
            Self::Summary(scope) => 2 + scope as usize,
            Self::LaterSummary => 4,
            Self::Position(at) => 5 + at,
            Self::Part(part) => 8 + part as usize,
        }
    }
}

/// The bytes from one of a summary's values to the next, or from one of Cranelift's vectors to the
/// next.
pub const SPACING: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Empty(Scope),
    Summarize(Scope, usize),
    /// Folds the later summary into the tensor's.
    Merge,
    Emit {
        length: usize,
        is_full: bool,
    },
}

pub struct Job<'a> {
    pub case: &'a Case,
    pub operation: Operation,
    pub kernel: KernelBuilder,
    pub layout: &'a Layout,
}

pub type Function = unsafe extern "C" fn(*const u64);

/// A function for each step, and the owner of their code.
pub type Compile = fn(&Job, &[Step]) -> (Vec<Function>, Box<dyn Any>);

#[derive(Clone, Copy)]
struct Span {
    /// The first of its tiles.
    tile: (usize, usize),
    tiles: usize,
    row: usize,
    column: usize,
    length: usize,
}

/// In row-major order.
fn spans(case: &Case, rows: usize) -> Vec<Span> {
    let tile = case.recipe.tile();
    let mut spans = Vec::new();
    let height = tile.rows.size(rows);
    let width = tile.columns.size(case.columns);
    for row in 0..rows {
        let mut left = 0;
        while left < case.columns {
            let may_join = tile == Tile::new(1, width) && width.is_multiple_of(16);
            let tiles = if may_join {
                (case.run.min(case.columns - left) / width).max(1)
            } else {
                1
            };
            let right = case.columns.min(left + tiles * width);
            spans.extend((left..right).step_by(case.run).map(|column| Span {
                tile: (row / height, left / width),
                tiles,
                row,
                column,
                length: case.run.min(right - column),
            }));
            left = right;
        }
    }
    spans
}

pub fn per_element(part: Part) -> bool {
    matches!(part, Part::Codes | Part::Residuals)
}

/// Checks all three operations on hostile values, and dequantizing on random bytes too.
pub fn check(case: &Case, compile: Compile) {
    let mut rng = Pcg64::seed_from_u64(case.seed);
    let shape = [case.recipe.tile().rows.size(3).max(16) + 3, case.columns];
    let origin = (rng.random(), (u64::from(u32::MAX) - 41) | (case.seed & 1));
    let spans = spans(case, shape[0]);
    let seed = rng.random();
    let dense = Layout::new(&case.recipe, case.input, &shape, Packing::Dense).unwrap();
    let start_on_bytes = dense
        .parts()
        .filter(|&(part, _)| per_element(part))
        .all(|(_, grid)| {
            spans
                .iter()
                .all(|span| (span.column * grid.entry_bits() as usize).is_multiple_of(8))
        });
    let reference = Setup {
        recipe: case.recipe.clone(),
        backend: Backend::Reference,
        packing: if start_on_bytes {
            Packing::Dense
        } else {
            Packing::Unpacked
        },
        options: RunOptions::new().seed(seed).origin(origin.0, origin.1),
        compared: Vec::new(),
    };
    let layout = Layout::new(&case.recipe, case.input, &shape, reference.packing).unwrap();
    let machine = |operation| {
        let kernel = Kernel::builder(&case.recipe, operation, case.input).output(case.output);
        let job = Job {
            case,
            operation,
            kernel: kernel.packing(reference.packing),
            layout: &layout,
        };
        Machine::new(job, compile, &spans, [seed, origin.0, origin.1])
    };
    let [mut quantize, mut dequantize, mut fake_quantize] = [
        Operation::Quantize,
        Operation::Dequantize,
        Operation::FakeQuantize,
    ]
    .map(machine);
    let filled = |byte: &mut dyn FnMut() -> u8| {
        let buffer = |parts: Parts<_>, (part, grid): (_, PartLayout)| {
            parts.with(part, (0..grid.bytes()).map(|_| byte()).collect::<Vec<u8>>())
        };
        Narrow {
            layout: layout.clone(),
            parts: layout.parts().fold(Parts::new(), buffer),
        }
    };

    for _ in 0..4 {
        let input = patterned(case.input, &shape, &mut rng);
        let wanted = reference.quantize(&input);
        let mut got = filled(&mut || UNWRITTEN);
        quantize.run(&input, &mut got);
        for (part, _) in layout.parts() {
            let context = format!("{part} of {case:?}");
            assert_same_codes(
                &got.codes(part),
                &wanted.codes(part),
                &input.bits(),
                &context,
            );
            assert_eq!(got.bytes(part), wanted.bytes(part), "padding of {context}");
        }
        let restored = fake_quantize.run(&input, &mut got);
        let context = format!("fake-quantizing {case:?}");
        assert_same_codes(
            &restored,
            &reference.fake_quantize(&input, case.output).bits(),
            &input.bits(),
            context,
        );
        for mut narrow in [wanted, filled(&mut || rng.random())] {
            let wanted = reference.dequantize(&narrow, &input, case.output);
            let context = format!("dequantizing {case:?}");
            assert_same_codes(
                &dequantize.run(&input, &mut narrow),
                &wanted.bits(),
                &narrow.codes(Part::Codes),
                context,
            );
        }
    }
}

/// One operation's functions, and the memory that they work on.
struct Machine<'a> {
    job: Job<'a>,
    spans: &'a [Span],
    position: [u64; 3],
    steps: Vec<Step>,
    code: (Vec<Function>, Box<dyn Any>),
    /// A run's bytes of each part lie at the end of one of these.
    parts: Vec<Fenced>,
}

type Summary = [u8; 4 * SPACING];

impl<'a> Machine<'a> {
    fn new(job: Job<'a>, compile: Compile, spans: &'a [Span], position: [u64; 3]) -> Self {
        let mut steps = vec![
            Step::Empty(Scope::Tile),
            Step::Empty(Scope::Tensor),
            Step::Merge,
        ];
        for span in spans {
            let scopes = [Scope::Tile, Scope::Tensor]
                .into_iter()
                .skip((span.tiles > 1).into());
            let summarize = scopes.map(|scope| Step::Summarize(scope, span.length));
            for step in summarize.chain([emit_step(job.case, span)]) {
                steps.extend((!steps.contains(&step)).then_some(step));
            }
        }
        let parts = Part::ALL
            .iter()
            .map(|_| Fenced::new(&[0; 1024], Flush::End))
            .collect();
        Self {
            code: compile(&job, &steps),
            job,
            spans,
            position,
            steps,
            parts,
        }
    }

    fn call(&self, step: Step, words: impl IntoIterator<Item = (Word, u64)>) {
        let mut frame = [0; 16];
        words
            .into_iter()
            .for_each(|(word, value)| frame[word.index()] = value);
        // SAFETY: the code is alive, and each caller gives the addresses that its step uses.
        unsafe {
            self.code.0[self.steps.iter().position(|&known| known == step).unwrap()](frame.as_ptr())
        }
    }

    fn summary<'s>(
        &self,
        scope: Scope,
        input: &Wide,
        spans: impl IntoIterator<Item = &'s Span>,
    ) -> Summary {
        let mut summary = [0; _];
        self.call(
            Step::Empty(scope),
            [(Word::Summary(scope), address(&mut summary))],
        );
        for span in spans {
            let mut values = values(input, span);
            let words = [
                (Word::Values, address(&mut values)),
                (Word::Summary(scope), address(&mut summary)),
            ];
            self.call(Step::Summarize(scope, span.length), words);
        }
        summary
    }

    /// Reads or writes `narrow`, and returns the bits of the wide values, if the operation gives
    /// any.
    fn run(&mut self, input: &Wide, narrow: &mut Narrow) -> Vec<u32> {
        let (first_half, second_half) = self.spans.split_at(self.spans.len() / 2);
        let [mut tensor, mut later] =
            [first_half, second_half].map(|half| self.summary(Scope::Tensor, input, half));
        let words = [
            (Word::Summary(Scope::Tensor), address(&mut tensor)),
            (Word::LaterSummary, address(&mut later)),
        ];
        self.call(Step::Merge, words);

        let mut by_tile = self.spans.to_vec();
        by_tile.sort_by_key(|span| span.tile);
        let dtype: Dtype = self.job.case.output;
        let mut output = Wide::from_bits(dtype, &input.shape, input.bits().iter().map(|_| 0));
        for spans in by_tile.chunk_by(|a, b| a.tile == b.tile) {
            let tile = self.summary(
                Scope::Tile,
                input,
                spans.iter().filter(|span| span.tiles == 1),
            );
            for span in spans {
                let results = self.emit(span, input, [tile, tensor], narrow);
                let range = bytes_of(&output, span);
                output.bytes[range].copy_from_slice(&results[..span.length * dtype.size()]);
            }
        }
        output.bits()
    }

    fn emit(
        &mut self,
        span: &Span,
        input: &Wide,
        mut summaries: [Summary; 2],
        narrow: &mut Narrow,
    ) -> Vec<u8> {
        let mut values = values(input, span);
        let mut results = vec![0; 4 * span.length + SPACING];
        let [seed, top, left] = self.position;
        let mut words = vec![
            (Word::Values, address(&mut values)),
            (Word::Results, address(&mut results)),
            (Word::Summary(Scope::Tile), address(&mut summaries[0])),
            (Word::Summary(Scope::Tensor), address(&mut summaries[1])),
            (Word::Position(0), seed),
            (Word::Position(1), top.wrapping_add(span.row as u64)),
            (Word::Position(2), left + span.column as u64),
        ];
        let mut places = Vec::new();
        for (part, grid) in self.job.layout.parts() {
            let (row, column, count) = match part {
                _ if per_element(part) => (span.row, span.column, span.length),
                Part::GlobalScale => (0, 0, 1),
                _ => (span.tile.0, span.tile.1, span.tiles),
            };
            let bits = grid.entry_bits() as usize;
            let start = row * grid.row_bytes() + column * bits / 8;
            let size = (count * bits).div_ceil(8);
            let fenced = end(&mut self.parts[part as usize], size);
            fenced.copy_from_slice(&narrow.bytes(part)[start..][..size]);
            words.push((Word::Part(part), address(fenced)));
            places.push((part, start, size));
        }
        self.call(emit_step(self.job.case, span), words);
        for (part, start, size) in places {
            let buffer = narrow.parts.as_mut_slices().take(part).unwrap();
            buffer[start..][..size].copy_from_slice(end(&mut self.parts[part as usize], size));
        }
        results
    }
}

fn emit_step(case: &Case, span: &Span) -> Step {
    Step::Emit {
        length: span.length,
        is_full: case.recipe.tile() == Tile::new(1, span.length / span.tiles),
    }
}

fn end(fenced: &mut Fenced, size: usize) -> &mut [u8] {
    let bytes = fenced.bytes();
    let start = bytes.len() - size;
    &mut bytes[start..]
}

fn address(bytes: &mut [u8]) -> u64 {
    bytes.as_mut_ptr().expose_provenance() as u64
}

fn bytes_of(wide: &Wide, span: &Span) -> std::ops::Range<usize> {
    let start = (span.row * wide.shape[1] + span.column) * wide.dtype.size();
    start..start + span.length * wide.dtype.size()
}

/// A run's values, and then NaNs for the spare lanes of its last vector.
fn values(input: &Wide, span: &Span) -> Vec<u8> {
    [&input.bytes[bytes_of(input, span)], &[0xff; SPACING]].concat()
}
