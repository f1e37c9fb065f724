//! Sizes and checks the buffers that a call's arguments point to, and runs a kernel on them.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::{fmt, slice};

use narrowcast::abi::{Args, Buffer, Status};
use narrowcast::{Dtype, Error, Extra, Operation, Part, Parts, Per, RunOptions, Tensor, TensorMut};

use crate::KernelHandle;
use crate::failure::{Failure, Result};

/// A field of the arguments that points to memory.
#[derive(Clone, Copy)]
enum Field {
    Input,
    Output,
    Part(Part),
    Extra(usize),
    GroupEnds,
}

impl Field {
    const COUNT: usize = Buffer::Workspace as usize + 1;

    /// Buffers come in the order of their numbers.
    fn all() -> impl Iterator<Item = Self> {
        let (parts, extras) = (Part::ALL.iter().copied().map(Self::Part), (0..Extra::MAX).map(Self::Extra));
        [Self::Input, Self::Output].into_iter().chain(parts).chain(extras).chain([Self::GroupEnds])
    }

    fn index(self) -> usize {
        match self {
            Self::Input => Buffer::Input as usize,
            Self::Output => Buffer::Output as usize,
            Self::Part(part) => Buffer::GlobalScale as usize + part as usize,
            Self::Extra(number) => Buffer::Extra0 as usize + number,
            Self::GroupEnds => Self::COUNT - 1,
        }
    }

    fn pointer(self, args: &Args) -> *mut c_void {
        let of_rows = [args.global_scale, args.scales, args.zero_points, args.codes, args.residuals];
        let of_columns = [
            args.column_global_scale,
            args.column_scales,
            args.column_zero_points,
            args.column_codes,
            args.column_residuals,
        ];
        match self {
            Self::Input => args.input.cast_mut(),
            Self::Output => args.output,
            Self::Part(part) => [of_rows, of_columns].as_flattened()[part as usize],
            Self::Extra(number) => args.extras[number],
            Self::GroupEnds => args.group_ends.cast_mut().cast(),
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input => f.write_str("args->input"),
            Self::Output => f.write_str("args->output"),
            Self::Part(part) => write!(f, "args->{part}"),
            Self::Extra(number) => write!(f, "args->extras[{number}]"),
            Self::GroupEnds => f.write_str("args->group_ends"),
        }
    }
}

/// One of the caller's buffers.
#[derive(Clone, Copy)]
struct Span {
    bytes: NonNull<[u8]>,
    is_written: bool,
}

impl Span {
    const EMPTY: Self =
        Self { bytes: NonNull::slice_from_raw_parts(NonNull::dangling(), 0), is_written: false };

    fn clashes_with(&self, other: &Self) -> bool {
        let starts_within = |a: &Self, b: &Self| {
            !a.bytes.is_empty() && a.bytes.addr().get().wrapping_sub(b.bytes.addr().get()) < b.bytes.len()
        };
        (self.is_written || other.is_written) && (starts_within(self, other) || starts_within(other, self))
    }
}

fn parts<B>(bytes: impl Fn(Field) -> B) -> Parts<B> {
    Part::ALL.iter().fold(Parts::new(), |parts, &part| parts.with(part, bytes(Field::Part(part))))
}

impl KernelHandle {
    pub(crate) fn bytes(&self, args: &Args, buffer: Buffer) -> Result<usize> {
        let sizes = self.sizes(args)?;
        let field = Field::all().nth(buffer as usize).filter(|_| buffer != Buffer::Workspace);
        field.map_or(Ok(0), |field| self.length(args, field, &sizes))
    }

    /// Each buffer that the operation uses must be null, or have the size that [`Self::bytes`] gives. `group_ends`
    /// must be null, or have an entry for each group.
    pub(crate) unsafe fn run(&self, args: &Args, threads: usize) -> Result<()> {
        let spans = self.spans(args)?;
        // SAFETY: a part's span is valid and has no gaps, and none that is written overlaps it.
        let read = |field: Field| unsafe { spans[field.index()].bytes.as_ref() };
        // SAFETY: a part's span is valid and has no gaps, overlaps no other, and is borrowed once.
        let write = |field: Field| unsafe { &mut *spans[field.index()].bytes.as_ptr() };

        // An extra that is not per element is one row.
        let shape = [args.rows, args.columns];
        let mut flat_shapes = [[0]; Extra::MAX];
        for (number, extra) in self.extras().iter().enumerate() {
            flat_shapes[number] = [spans[Field::Extra(number).index()].bytes.len() / extra.dtype.size()];
        }
        let view = |field| match (self.wide(args, field), field) {
            (Some((dtype, stride)), _) => (dtype, &shape[..], stride),
            (None, Field::Extra(number)) => {
                (self.extras()[number].dtype, &flat_shapes[number][..], flat_shapes[number][0])
            }
            _ => unreachable!("{field} is no tensor"),
        };
        let tensor = |field| {
            let (dtype, shape, stride) = view(field);
            // SAFETY: its rows are valid, and no span that is written overlaps them.
            unsafe { Tensor::from_raw_parts(spans[field.index()].bytes.cast(), dtype, shape, stride) }
        };
        let tensor_mut = |field| {
            let (dtype, shape, stride) = view(field);
            // SAFETY: its rows are valid, overlap no other span, and are borrowed once.
            unsafe { TensorMut::from_raw_parts(spans[field.index()].bytes.cast(), dtype, shape, stride) }
        };

        let mut call = self.kernel.call();
        for (number, Extra { name, is_output, .. }) in self.extras().iter().enumerate() {
            let field = Field::Extra(number);
            call = if *is_output {
                call.output(name, tensor_mut(field)?)
            } else {
                call.input(name, tensor(field)?)
            };
        }
        if !args.group_ends.is_aligned() {
            return Err(Failure::new(Status::Misaligned, "`args->group_ends` is not aligned to 4 bytes"));
        } else if !args.group_ends.is_null() {
            // SAFETY: it is aligned and this long, and no span that is written overlaps it.
            call = call.group_ends(unsafe { slice::from_raw_parts(args.group_ends, args.groups) });
        } else if args.has_groups() {
            call = call.stack(args.groups);
        }
        let options =
            RunOptions::new().threads(threads).seed(args.seed).origin(args.row_origin, args.column_origin);
        Ok(match self.operation {
            Operation::Quantize => call.quantize_into(tensor(Field::Input)?, parts(write), &options),
            Operation::Dequantize => call.dequantize_into(parts(read), tensor_mut(Field::Output)?, &options),
            _ => call.fake_quantize_into(tensor(Field::Input)?, tensor_mut(Field::Output)?, &options),
        }?)
    }

    /// Dequantizing has no use for them.
    fn extras(&self) -> &[Extra] {
        if self.operation == Operation::Dequantize { &[] } else { self.kernel.recipe().extras(self.input) }
    }

    /// The type and the row stride of a field that has a wide value for each element.
    fn wide(&self, args: &Args, field: Field) -> Option<(Dtype, usize)> {
        let (dtype, stride) = match field {
            Field::Input => (self.input, args.input_stride),
            Field::Output => (self.output, args.output_stride),
            Field::Extra(number) => {
                let extra = self.extras().get(number).filter(|extra| extra.per == Per::Element)?;
                (extra.dtype, args.extra_strides[number])
            }
            Field::Part(_) | Field::GroupEnds => return None,
        };
        Some((dtype, if stride == 0 { args.columns } else { stride }))
    }

    /// Those of the buffers without a stride.
    fn sizes(&self, args: &Args) -> Result<[usize; Buffer::Workspace as usize]> {
        self.kernel.buffer_sizes(args).map_err(|error| match error {
            // The rows are longer than the kernel can hold.
            Error::Choice(cause) => Failure::new(Status::TooLarge, cause),
            other => other.into(),
        })
    }

    fn length(&self, args: &Args, field: Field, sizes: &[usize]) -> Result<usize> {
        Ok(match (self.wide(args, field), field) {
            (Some((dtype, stride)), _) => Tensor::span_bytes(dtype, &[args.rows, args.columns], stride)?,
            (None, Field::GroupEnds) => args.groups * size_of::<u32>(),
            (None, _) => sizes[field.index()],
        })
    }

    /// One for each field. Those that the call does not use are empty.
    fn spans(&self, args: &Args) -> Result<[Span; Field::COUNT]> {
        let (mut spans, sizes) = ([Span::EMPTY; Field::COUNT], self.sizes(args)?);
        for field in Field::all() {
            let (is_used, is_written) = match field {
                Field::Input => (self.operation != Operation::Dequantize, false),
                Field::Output => (self.operation != Operation::Quantize, true),
                Field::Part(_) => {
                    (self.operation != Operation::FakeQuantize, self.operation == Operation::Quantize)
                }
                Field::Extra(number) => {
                    self.extras().get(number).map_or((false, false), |extra| (true, extra.is_output))
                }
                Field::GroupEnds => (!args.group_ends.is_null(), false),
            };
            let length = if is_used { self.length(args, field, &sizes)? } else { 0 };
            if length == 0 {
                continue;
            }
            let start =
                NonNull::new(field.pointer(args).cast()).ok_or_else(|| Failure::null(&field.to_string()))?;
            let span = Span { bytes: NonNull::slice_from_raw_parts(start, length), is_written };
            if let Some(other) = Field::all().find(|other| span.clashes_with(&spans[other.index()])) {
                return Err(Failure::new(Status::Overlap, format!("`{field}` overlaps `{other}`")));
            }
            spans[field.index()] = span;
        }
        Ok(spans)
    }
}
