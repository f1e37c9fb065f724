//! Takes a tensor through a quantizer. A code generator makes a function of each step, and the
//! loops are here.

use std::any::Any;
use std::collections::HashMap;

use narrowcast::embed::Scope;
use narrowcast::{Extent, KernelBuilder, Operation, Packing, Tile};

use crate::embed::cases::Case;
use crate::fenced::{Fenced, Flush};
use crate::sample::{Array, Content, Sample, Setting};

/// A function's argument is an array of 64-bit words: addresses, and the position.
#[derive(Clone, Copy)]
pub enum Word {
    Position(usize),
    LaterSummary,
    Summary(Scope),
    /// The run's entries of the job's array with this number.
    Array(usize),
}

impl Word {
    pub fn index(self) -> usize {
        match self {
            Self::Position(at) => at,
            Self::LaterSummary => 3,
            Self::Summary(scope) => 4 + scope as usize,
            Self::Array(number) => 9 + number,
        }
    }
}

/// The bytes from one of a summary's values to the next, or from one of Cranelift's vectors to the
/// next.
pub const SPACING: usize = 16;

/// Steps on a run have its length.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Empty(Scope),
    Summarize(Scope, usize),
    /// Folds the later summary into the tensor's.
    Merge,
    Emit(usize),
    TensorOutputs,
}

pub struct Job<'a> {
    pub case: &'a Case,
    pub kernel: KernelBuilder,
    pub arrays: Vec<Array>,
}

impl<'a> Job<'a> {
    pub fn new(case: &'a Case, setting: &Setting, operation: Operation) -> Self {
        Self {
            case,
            kernel: setting.kernel(operation),
            arrays: setting.arrays(operation),
        }
    }

    /// The scopes that a run of this length takes only a part of.
    pub fn summarized(&self, length: usize) -> Vec<Scope> {
        let scopes = scopes(self.case).into_iter();
        scopes
            .filter(|&(_, tile)| !is_whole(tile, length))
            .map(|own| own.0)
            .collect()
    }
}

pub type Function = unsafe extern "C" fn(*const u64);

/// A function for each step, and the owner of their code.
pub type Compile = fn(&Job, &[Step]) -> (Vec<Function>, Box<dyn Any>);

/// The recipe's scopes, from the tile to the tensor.
fn scopes(case: &Case) -> Vec<(Scope, Tile)> {
    let outer = [Scope::Outer0, Scope::Outer1, Scope::Outer2].into_iter();
    let outer = outer.zip(case.recipe.outer_tiles().map(|own| own.1));
    let tile = [(Scope::Tile, case.recipe.tile())].into_iter();
    tile.chain(outer)
        .chain([(Scope::Tensor, Tile::TENSOR)])
        .collect()
}

fn is_whole(tile: Tile, length: usize) -> bool {
    matches!(tile.sides(), [Extent::Fixed(1), Extent::Fixed(width)] if length.is_multiple_of(width))
}

#[derive(Clone, Copy)]
struct Span {
    first: [usize; 2],
    length: usize,
}

/// The longest runs that the case and its tiles allow, in row-major order.
fn spans(case: &Case, rows: usize) -> Vec<Span> {
    let mut spans = Vec::new();
    for row in 0..rows {
        let mut column = 0;
        while column < case.columns {
            let cut = |length: usize, (_, tile): (Scope, Tile)| {
                let width = tile.columns.size(case.columns);
                match column % width {
                    0 if length >= width && is_whole(tile, width) => length / width * width,
                    before => length.min(width - before),
                }
            };
            let length = scopes(case)
                .into_iter()
                .fold(case.run.min(case.columns - column), cut);
            spans.push(Span {
                first: [row, column],
                length,
            });
            column += length;
        }
    }
    spans
}

/// Checks all three operations, on hostile and on tame values.
pub fn check(case: &Case, compile: Compile) {
    for operation in Operation::ALL {
        check_operation(case, *operation, compile);
    }
}

pub fn check_operation(case: &Case, operation: Operation, compile: Compile) {
    let shape = [
        case.recipe.outermost_tile().rows.size(3).max(4) + 3,
        case.columns,
    ];
    let spans = spans(case, shape[0]);
    let mut setting = Setting::new(&case.recipe, case.input, case.output);
    setting.is_rotated = case.seed % 4 < 2;
    let starts_on_bytes = |array: &Array| {
        spans
            .iter()
            .all(|span| (span.first[1] * array.bits).is_multiple_of(8))
    };
    if !setting
        .arrays(Operation::Quantize)
        .iter()
        .all(starts_on_bytes)
    {
        setting.packing = Packing::Unpacked;
    }
    let mut machine = Machine::new(Job::new(case, &setting, operation), compile, &spans);
    for round in 0..4 {
        let wanted = setting.sample(operation, shape, case.seed.wrapping_mul(4) + round);
        let mut got = wanted.unwritten();
        machine.run(&mut got);
        if let Some(difference) = wanted.difference(&got) {
            panic!("{difference}: {operation} in round {round} of {case:?}");
        }
    }
}

type Summary = [u8; 16 * SPACING];

/// One operation's functions, and the memory that they work on.
struct Machine<'a> {
    job: Job<'a>,
    spans: &'a [Span],
    steps: Vec<Step>,
    code: (Vec<Function>, Box<dyn Any>),
    /// A run's bytes of each array lie at the end of one of these.
    buffers: Vec<Fenced>,
    /// By scope, and by the instance's row and column.
    summaries: HashMap<(Scope, [usize; 2]), Summary>,
}

impl<'a> Machine<'a> {
    fn new(job: Job<'a>, compile: Compile, spans: &'a [Span]) -> Self {
        let mut steps = vec![Step::Merge, Step::TensorOutputs];
        steps.extend(scopes(job.case).into_iter().map(|own| Step::Empty(own.0)));
        for &Span { length, .. } in spans {
            let summarize = job
                .summarized(length)
                .into_iter()
                .map(|scope| Step::Summarize(scope, length));
            for step in summarize.chain([Step::Emit(length)]) {
                steps.extend((!steps.contains(&step)).then_some(step));
            }
        }
        Self {
            code: compile(&job, &steps),
            buffers: job
                .arrays
                .iter()
                .map(|_| Fenced::new(&[0; 2048], Flush::End))
                .collect(),
            job,
            spans,
            steps,
            summaries: HashMap::new(),
        }
    }

    fn call(&self, step: Step, words: impl IntoIterator<Item = (Word, u64)>) {
        let mut frame = [0; 48];
        words
            .into_iter()
            .for_each(|(word, value)| frame[word.index()] = value);
        // SAFETY: the code is alive, and each caller gives the addresses that its step uses.
        unsafe {
            self.code.0[self.steps.iter().position(|&known| known == step).unwrap()](frame.as_ptr())
        }
    }

    fn run(&mut self, sample: &mut Sample) {
        let scopes = scopes(self.job.case);
        // One summary may follow from another, in either direction.
        for _ in &scopes {
            for &(scope, tile) in &scopes {
                self.summarize(scope, tile, sample);
            }
        }
        for &span in self.spans {
            self.on_span(Step::Emit(span.length), span, sample, None);
        }
        self.on_span(Step::TensorOutputs, self.spans[0], sample, None);
    }

    /// The tensor's summary is merged from those of two halves.
    fn summarize(&mut self, scope: Scope, tile: Tile, sample: &mut Sample) {
        let mut spans = Vec::from_iter(
            self.spans
                .iter()
                .copied()
                .filter(|span| !is_whole(tile, span.length)),
        );
        if scope != Scope::Tensor {
            let inner = scopes(self.job.case)
                .into_iter()
                .take_while(|own| own.0 != scope)
                .map(|own| own.1);
            inner
                .chain([tile])
                .for_each(|tile| spans.sort_by_key(|span| tile.index(span.first)));
        }
        for spans in spans.chunk_by(|a, b| tile.index(a.first) == tile.index(b.first)) {
            let middle = if scope == Scope::Tensor {
                spans.len() / 2
            } else {
                spans.len()
            };
            let [mut summary, mut later] = <[_; 2]>::from(spans.split_at(middle)).map(|half| {
                let mut summary = [0; _];
                self.call(
                    Step::Empty(scope),
                    [(Word::Summary(scope), address(&mut summary))],
                );
                for &span in half {
                    self.on_span(
                        Step::Summarize(scope, span.length),
                        span,
                        sample,
                        Some((scope, &mut summary)),
                    );
                }
                summary
            });
            if scope == Scope::Tensor {
                let words = [
                    (Word::Summary(scope), address(&mut summary)),
                    (Word::LaterSummary, address(&mut later)),
                ];
                self.call(Step::Merge, words);
            }
            self.summaries
                .insert((scope, tile.index(spans[0].first)), summary);
        }
    }

    fn on_span(
        &mut self,
        step: Step,
        span: Span,
        sample: &mut Sample,
        unfinished: Option<(Scope, &mut Summary)>,
    ) {
        let [seed, top, left] = sample.position;
        let position = [
            seed,
            top.wrapping_add(span.first[0] as u64),
            left + span.first[1] as u64,
        ];
        let mut words = Vec::from_iter((0..3).map(Word::Position).zip(position));
        let known = |(scope, tile): (Scope, Tile)| {
            (
                scope,
                self.summaries
                    .get(&(scope, tile.index(span.first)))
                    .copied()
                    .unwrap_or([0; _]),
            )
        };
        let mut summaries = Vec::from_iter(scopes(self.job.case).into_iter().map(known));
        words.extend(
            summaries
                .iter_mut()
                .map(|(scope, summary)| (Word::Summary(*scope), address(summary))),
        );
        words.extend(unfinished.map(|(scope, summary)| (Word::Summary(scope), address(summary))));

        let mut places = Vec::new();
        for (number, (array, buffer)) in sample.arrays.iter().zip(&mut self.buffers).enumerate() {
            let range = array.range(self.job.case.columns, span.first, span.length);
            // Wide values come in whole vectors, whose spare lanes are NaN.
            let spare = if matches!(array.content, Content::Part(_)) {
                0
            } else {
                SPACING
            };
            let bytes = buffer.bytes();
            let start = bytes.len() - range.len() - spare;
            bytes[start..].fill(0xff);
            bytes[start..][..range.len()].copy_from_slice(&array.bytes[range.clone()]);
            words.push((Word::Array(number), address(&mut bytes[start..])));
            places.push((range, start));
        }
        self.call(step, words);
        for ((array, buffer), (range, start)) in
            sample.arrays.iter_mut().zip(&mut self.buffers).zip(places)
        {
            array.bytes[range.clone()].copy_from_slice(&buffer.bytes()[start..][..range.len()]);
        }
    }
}

fn address(bytes: &mut [u8]) -> u64 {
    bytes.as_mut_ptr().expose_provenance() as u64
}
