//! Sizes and checks the buffers that a call's arguments point to, and runs a kernel on them.

use std::ffi::c_void;
use std::ptr::NonNull;

use narrowcast::abi::{Args, Buffer, Status};
use narrowcast::{Operation, Part, Parts, RunOptions, Tensor, TensorMut};

use crate::KernelHandle;
use crate::failure::{Failure, Result};

const PARTS: [(Buffer, Part); 5] = [
    (Buffer::GlobalScale, Part::GlobalScale),
    (Buffer::Scales, Part::Scales),
    (Buffer::ZeroPoints, Part::ZeroPoints),
    (Buffer::Codes, Part::Codes),
    (Buffer::Residuals, Part::Residuals),
];

/// One of the caller's buffers.
#[derive(Clone, Copy)]
struct Span {
    name: &'static str,
    bytes: NonNull<[u8]>,
    is_written: bool,
}

impl Span {
    const EMPTY: Self =
        Self { name: "", bytes: NonNull::slice_from_raw_parts(NonNull::dangling(), 0), is_written: false };

    fn clashes_with(&self, other: &Self) -> bool {
        let starts_within = |a: &Self, b: &Self| {
            !a.bytes.is_empty() && a.bytes.addr().get().wrapping_sub(b.bytes.addr().get()) < b.bytes.len()
        };
        (self.is_written || other.is_written) && (starts_within(self, other) || starts_within(other, self))
    }
}

/// A buffer's field in the arguments: its name, and what it points to.
fn field(args: &Args, buffer: Buffer) -> (&'static str, *mut c_void) {
    match buffer {
        Buffer::Input => ("args->input", args.input.cast_mut()),
        Buffer::Output => ("args->output", args.output),
        Buffer::GlobalScale => ("args->global_scale", args.global_scale),
        Buffer::Scales => ("args->scales", args.scales),
        Buffer::ZeroPoints => ("args->zero_points", args.zero_points),
        Buffer::Codes => ("args->codes", args.codes),
        Buffer::Residuals => ("args->residuals", args.residuals),
        _ => unreachable!("the JIT does not use {buffer:?}"),
    }
}

fn row_stride(args: &Args, stride: usize) -> usize {
    if stride == 0 { args.columns } else { stride }
}

fn parts<B>(bytes: impl Fn(Buffer) -> B) -> Parts<B> {
    PARTS.iter().fold(Parts::new(), |parts, &(buffer, part)| parts.with(part, bytes(buffer)))
}

impl KernelHandle {
    pub(crate) fn bytes(&self, args: &Args, buffer: Buffer) -> Result<usize> {
        let shape = [args.rows, args.columns];
        let layout = self.kernel.layout(&shape)?;
        Ok(match buffer {
            Buffer::Input => Tensor::span_bytes(self.input, &shape, row_stride(args, args.input_stride))?,
            Buffer::Output => Tensor::span_bytes(self.output, &shape, row_stride(args, args.output_stride))?,
            _ => PARTS.iter().find(|row| row.0 == buffer).map_or(0, |&(_, part)| layout.bytes(part)),
        })
    }

    /// Each buffer that the operation uses must be null, or have the size that [`Self::bytes`] gives.
    pub(crate) unsafe fn run(&self, args: &Args, threads: usize) -> Result<()> {
        let spans = self.spans(args)?;
        // SAFETY: the span is valid, and none that is written overlaps it.
        let read = |buffer: Buffer| unsafe { spans[buffer as usize].bytes.as_ref() };
        // SAFETY: the span is valid, overlaps no other, and is borrowed once.
        let write = |buffer: Buffer| unsafe { &mut *spans[buffer as usize].bytes.as_ptr() };

        let shape = [args.rows, args.columns];
        let [input_stride, output_stride] =
            [args.input_stride, args.output_stride].map(|stride| row_stride(args, stride));
        let input = || Tensor::from_strided_bytes(read(Buffer::Input), self.input, &shape, input_stride);
        let output =
            || TensorMut::from_strided_bytes(write(Buffer::Output), self.output, &shape, output_stride);
        let options =
            RunOptions::new().threads(threads).seed(args.seed).origin(args.row_origin, args.column_origin);
        Ok(match self.operation {
            Operation::Quantize => self.kernel.quantize_into(input()?, parts(write), &options),
            Operation::Dequantize => self.kernel.dequantize_into(parts(read), output()?, &options),
            _ => self.kernel.fake_quantize_into(input()?, output()?, &options),
        }?)
    }

    /// The buffers by their numbers. Those that the operation does not use are empty.
    fn spans(&self, args: &Args) -> Result<[Span; Buffer::ALL.len()]> {
        let mut spans = [Span::EMPTY; Buffer::ALL.len()];
        for &buffer in Buffer::ALL {
            let (is_used, is_written) = match buffer {
                Buffer::Input => (self.operation != Operation::Dequantize, false),
                Buffer::Output => (self.operation != Operation::Quantize, true),
                _ => (self.operation != Operation::FakeQuantize, self.operation == Operation::Quantize),
            };
            let length = if is_used { self.bytes(args, buffer)? } else { 0 };
            if length == 0 {
                continue;
            }
            let (name, start) = field(args, buffer);
            let start = NonNull::new(start.cast()).ok_or_else(|| Failure::null(name))?;
            let span = Span { name, bytes: NonNull::slice_from_raw_parts(start, length), is_written };
            if let Some(other) = spans.iter().find(|other| span.clashes_with(other)) {
                return Err(Failure::new(Status::Overlap, format!("`{name}` overlaps `{}`", other.name)));
            }
            spans[buffer as usize] = span;
        }
        Ok(spans)
    }
}
