//! A fit on a GPU: each thread takes one tile, and keeps its arrays in shared memory.

use narrowcast_ir::Per;
use narrowcast_ir::internal::{Axis, Port};

use super::groups;
use super::keys::key_in;
use super::shared::SharedMemory;
use super::thread::{Words, argument, shape, words_of};
use crate::layout::Placement;
use crate::loops::{GLOBAL, I32, I64, Loop, Type, Value};
use crate::schedule::gpu::kernel::GpuKernel;
use crate::schedule::gpu::plan::SLOT_BYTES;
use crate::schedule::gpu::tiled::Tiled;
use crate::schedule::lanes::{Holder, Lanes};
use crate::schedule::nest::{Machine, Nest};
use crate::schedule::stage::find_reduction;

/// The bytes of a thread's widest load.
const LINE: usize = 16;

/// Writes the function of the fit with this number among those of all outputs.
pub(super) fn entry<'a>(
    kernel: &'a GpuKernel,
    number: usize,
    words: Words<'a>,
    shared: &'a SharedMemory<'a>,
) {
    let b = words[0].b;
    let mut fits = kernel
        .outputs
        .iter()
        .flat_map(|tiled| tiled.fits.iter().map(move |nest| (tiled, nest)));
    let (tiled, nest) = fits.nth(number).expect("the entry is the plan's");
    let grid = kernel.plan.fits[number];
    groups::in_group(kernel, words, b.block_index(1), |words| {
        let upright = shape(&words);
        let sides = [0, 1].map(|axis| grid.tile[axis].map_or(upright[axis], |side| b.word(side)));
        let [down, across] = [0, 1]
            .map(|axis| grid.tile[axis].map_or(b.word(1), |side| upright[axis].div_ceil(side)));
        let first = b.block_index(0).unsigned(I64) * grid.threads + b.thread_index().unsigned(I64);
        b.range(first, down * across, argument!(words, grid.column_leap))
            .rolled()
            .each(|tile| {
                let corner = [tile / across * sides[0], tile % across * sides[1]];
                let extent = [0, 1].map(|axis| (upright[axis] - corner[axis]).min(sides[axis]));
                let thread = FitThread {
                    kernel,
                    tiled,
                    nest,
                    words,
                    shared,
                    threads: grid.threads as usize,
                    corner: in_codes(tiled, corner),
                };
                nest.write(&thread, thread.tensor_values(), in_codes(tiled, extent));
            });
    });
}

/// A pair for the input's rows and columns, as one for those of an output's codes.
fn in_codes<T>(tiled: &Tiled, [down, across]: [T; 2]) -> [T; 2] {
    if tiled.axis == Axis::Transposed {
        [across, down]
    } else {
        [down, across]
    }
}

struct FitThread<'a> {
    kernel: &'a GpuKernel,
    tiled: &'a Tiled,
    nest: &'a Nest,
    words: Words<'a>,
    shared: &'a SharedMemory<'a>,
    threads: usize,
    /// The first element of the thread's tile, in the rows and columns of the codes.
    corner: [Value<'a>; 2],
}

impl<'a> FitThread<'a> {
    fn tensor_values(&self) -> Lanes<'a> {
        let program = &self.nest.program;
        let b = self.corner[0].b;
        let mut lanes = Lanes::new(b, program, Holder::Thread { x: b.value(I32, 0) }, 1);
        for reduction in self.nest.tensor_roots() {
            let number = find_reduction(&self.tiled.program, (program, reduction))
                .expect("the cast finds it for its fits");
            let slot = argument!(self.words, call.workspace).cast(GLOBAL)
                + (self.tiled.first_slot + number) as u64 * SLOT_BYTES;
            lanes.set(
                reduction,
                key_in(
                    slot.load_aligned(I64, SLOT_BYTES as usize),
                    program[reduction].ty.into(),
                ),
            );
        }
        lanes.set_seed(self.words.seed(program), self.origin()[1]);
        lanes
    }

    fn origin(&self) -> [Value<'a>; 2] {
        in_codes(
            self.tiled,
            [
                argument!(self.words, call.row_origin),
                argument!(self.words, call.column_origin),
            ],
        )
    }

    fn handed_number(&self, port: Port) -> Option<usize> {
        self.kernel.handed_number(self.tiled.axis, port)
    }

    fn address(&self, port: Port, offset: Value<'a>) -> Value<'a> {
        let start = match self.handed_number(port) {
            Some(number) => self.words.handed(&self.kernel.plan, number),
            None => self.words[words_of(port)[0]].cast(GLOBAL),
        };
        let steps = self.steps(port);
        let sides = self.nest.tiling.shape(self.nest.scope_of(port)).sides();
        let along = |axis: usize| self.corner[axis].index(sides[axis]) * steps[axis];
        start + (along(0) + along(1) + offset)
    }
}

impl<'a> Machine<'a> for FitThread<'a> {
    fn lanes(&self) -> usize {
        1
    }

    fn pitch(&self) -> usize {
        4 * self.threads
    }

    fn allocate(&self, words: usize) -> Value<'a> {
        self.shared.keep(words * self.pitch()) + self.corner[0].b.thread_index() * 4
    }

    fn steps(&self, port: Port) -> [Value<'a>; 2] {
        let b = self.corner[0].b;
        let contiguous = |placement: Placement, shape| {
            [
                placement.row_bytes(placement.sides(shape)[1]),
                b.word(placement.entry_bits / 8),
            ]
        };
        if let Some(number) = self.handed_number(port) {
            let shape = in_codes(self.tiled, shape(&self.words));
            return contiguous(self.kernel.handed[number].placement, shape);
        }
        let placement = self.kernel.placement(port);
        if placement.is_transposed {
            return contiguous(placement, shape(&self.words));
        }
        let stride = if placement.per == Per::Column {
            b.word(0)
        } else {
            self.words[words_of(port)[1]]
        };
        in_codes(self.tiled, [stride, b.word(placement.entry_bits / 8)])
    }

    fn gather(&self, port: Port, offset: Value<'a>, ty: Type) -> Value<'a> {
        let address = self.address(port, offset);
        let aligned = || vec![address.load_aligned(ty, ty.bytes())];
        if self.handed_number(port).is_some() {
            return aligned()[0];
        }
        address.b.branch(
            address.cast(I64) & (ty.bytes() - 1),
            || vec![address.load(ty)],
            aligned,
        )[0]
    }

    fn scatter(&self, port: Port, offset: Value<'a>, value: Value<'a>) {
        self.address(port, offset).store_aligned(value, 4);
    }

    fn stage(
        &self,
        port: Port,
        (first, count, ty): (Value<'a>, Value<'a>, Type),
        to: Value<'a>,
    ) -> Value<'a> {
        let b = first.b;
        if self.tiled.axis == Axis::Transposed && self.handed_number(port).is_none() {
            return b.word(0);
        }
        let address = self.address(port, first);
        let at_once = LINE / ty.bytes();
        let done = (address.cast(I64) & (LINE - 1)).select(0, count.round_down(at_once));
        b.range(0, done, at_once).rolled().each(|column| {
            let words = (address + column * ty.bytes())
                .load_aligned(I32.by(LINE / 4), LINE)
                .lanes();
            let entries = words.flat_map(|word| {
                if ty == I32 {
                    vec![word]
                } else {
                    vec![word << 16, word & 0xffff_0000_u32]
                }
            });
            let to = to + column * self.pitch();
            entries
                .enumerate()
                .for_each(|(number, entry)| (to + number * self.pitch()).store_aligned(entry, 4));
        });
        done
    }

    fn corner(&self) -> [Value<'a>; 3] {
        let [row, column] = [0, 1].map(|axis| self.corner[axis] + self.origin()[axis]);
        [row, row >> 32, column].map(|coordinate| coordinate.unsigned(I32))
    }

    fn innermost(&self, own: Loop<'a>) -> Loop<'a> {
        own
    }
}
