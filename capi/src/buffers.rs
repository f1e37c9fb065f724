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
enum PointerField {
    Input,
    Output,
    Part(Part),
    Extra(usize),
    GroupEnds,
}

impl PointerField {
    const COUNT: usize = Buffer::ALL.len();

    /// Buffers come in the order of their numbers, with `group_ends` in the workspace's place.
    fn all() -> impl Iterator<Item = Self> {
        let (parts, fields) = Part::ALL.split_at(Part::Field0 as usize);
        let [parts, fields] = [parts, fields].map(|parts| parts.iter().copied().map(Self::Part));
        let extras = (0..Extra::MAX).map(Self::Extra);
        [Self::Input, Self::Output]
            .into_iter()
            .chain(parts)
            .chain(extras)
            .chain([Self::GroupEnds])
            .chain(fields)
    }

    fn index(self) -> usize {
        match self {
            Self::Input => Buffer::Input as usize,
            Self::Output => Buffer::Output as usize,
            Self::Part(part) if let Some(number) = part.field_number() => {
                Buffer::Field0 as usize + number
            }
            Self::Part(part) => Buffer::GlobalScale as usize + part as usize,
            Self::Extra(number) => Buffer::Extra0 as usize + number,
            Self::GroupEnds => Buffer::Workspace as usize,
        }
    }

    fn pointer(self, args: &Args) -> *mut c_void {
        let of_rows = [
            args.global_scale,
            args.scales,
            args.zero_points,
            args.codes,
            args.residuals,
        ];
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
            Self::Part(part) if let Some(number) = part.field_number() => args.fields[number],
            Self::Part(part) => [of_rows, of_columns].as_flattened()[part as usize],
            Self::Extra(number) => args.extras[number],
            Self::GroupEnds => args.group_ends.cast_mut().cast(),
        }
    }
}

impl fmt::Display for PointerField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input => f.write_str("args->input"),
            Self::Output => f.write_str("args->output"),
            Self::Part(part) if let Some(number) = part.field_number() => {
                write!(f, "args->fields[{number}]")
            }
            Self::Part(part) => write!(f, "args->{part}"),
            Self::Extra(number) => write!(f, "args->extras[{number}]"),
            Self::GroupEnds => f.write_str("args->group_ends"),
        }
    }
}

/// One of the caller's buffers.
#[derive(Clone, Copy)]
struct BufferSpan {
    bytes: NonNull<[u8]>,
    is_written: bool,
}

impl BufferSpan {
    const EMPTY: Self = Self {
        bytes: NonNull::slice_from_raw_parts(NonNull::dangling(), 0),
        is_written: false,
    };

    fn clashes_with(&self, other: &Self) -> bool {
        let starts_within = |a: &Self, b: &Self| {
            !a.bytes.is_empty()
                && a.bytes.addr().get().wrapping_sub(b.bytes.addr().get()) < b.bytes.len()
        };
        (self.is_written || other.is_written)
            && (starts_within(self, other) || starts_within(other, self))
    }
}

fn parts<B>(bytes: impl Fn(PointerField) -> B) -> Parts<B> {
    Part::ALL.iter().fold(Parts::new(), |parts, &part| {
        parts.with(part, bytes(PointerField::Part(part)))
    })
}

impl KernelHandle {
    pub(crate) fn bytes(&self, args: &Args, buffer: Buffer) -> Result<usize> {
        let sizes = self.sizes(args)?;
        let field = PointerField::all()
            .nth(buffer as usize)
            .filter(|_| buffer != Buffer::Workspace);
        field.map_or(Ok(0), |field| self.length(args, field, &sizes))
    }

    /// Each buffer that the operation uses must be null, or have the size that [`Self::bytes`] gives. `group_ends`
    /// must be null, or have an entry for each group.
    pub(crate) unsafe fn run(&self, args: &Args, threads: usize) -> Result<()> {
        let spans = self.spans(args)?;
        // SAFETY: a part's span is valid and has no gaps, and none that is written overlaps it.
        let read = |field: PointerField| unsafe { spans[field.index()].bytes.as_ref() };
        // SAFETY: a part's span is valid and has no gaps, overlaps no other, and is borrowed once.
        let write = |field: PointerField| unsafe { &mut *spans[field.index()].bytes.as_ptr() };

        // An extra that is not per element is one row.
        let shape = [args.rows, args.columns];
        let mut flat_shapes = [[0]; Extra::MAX];
        for (number, extra) in self.extras().iter().enumerate() {
            flat_shapes[number] =
                [spans[PointerField::Extra(number).index()].bytes.len() / extra.dtype.size()];
        }
        let view = |field| match (self.wide(args, field), field) {
            (Some((dtype, stride)), _) => (dtype, &shape[..], stride),
            (None, PointerField::Extra(number)) => (
                self.extras()[number].dtype,
                &flat_shapes[number][..],
                flat_shapes[number][0],
            ),
            _ => unreachable!("{field} is no tensor"),
        };
        let tensor = |field| {
            let (dtype, shape, stride) = view(field);
            // SAFETY: its rows are valid, and no span that is written overlaps them.
            unsafe {
                Tensor::from_raw_parts(spans[field.index()].bytes.cast(), dtype, shape, stride)
            }
        };
        let tensor_mut = |field| {
            let (dtype, shape, stride) = view(field);
            // SAFETY: its rows are valid, overlap no other span, and are borrowed once.
            unsafe {
                TensorMut::from_raw_parts(spans[field.index()].bytes.cast(), dtype, shape, stride)
            }
        };

        let mut call = self.kernel.call();
        for (
            number,
            Extra {
                name, is_output, ..
            },
        ) in self.extras().iter().enumerate()
        {
            let field = PointerField::Extra(number);
            call = if *is_output {
                call.output(name, tensor_mut(field)?)
            } else {
                call.input(name, tensor(field)?)
            };
        }
        if !args.group_ends.is_aligned() {
            return Err(Failure::new(
                Status::Misaligned,
                "`args->group_ends` is not aligned to 4 bytes",
            ));
        } else if !args.group_ends.is_null() {
            // SAFETY: it is aligned and this long, and no span that is written overlaps it.
            call = call.group_ends(unsafe { slice::from_raw_parts(args.group_ends, args.groups) });
        } else if args.has_groups() {
            call = call.stack(args.groups);
        }
        let options = RunOptions::new()
            .threads(threads)
            .seed(args.seed)
            .origin(args.row_origin, args.column_origin);
        Ok(match self.operation {
            Operation::Quantize => {
                call.quantize_into(tensor(PointerField::Input)?, parts(write), &options)
            }
            Operation::Dequantize => {
                call.dequantize_into(parts(read), tensor_mut(PointerField::Output)?, &options)
            }
            _ => call.fake_quantize_into(
                tensor(PointerField::Input)?,
                tensor_mut(PointerField::Output)?,
                &options,
            ),
        }?)
    }

    /// The recipe's inputs and outputs, which dequantizing has no use for.
    fn extras(&self) -> &[Extra] {
        if self.operation == Operation::Dequantize {
            &[]
        } else {
            self.kernel.extras()
        }
    }

    /// The type and the row stride of a field that has a wide value for each element.
    fn wide(&self, args: &Args, field: PointerField) -> Option<(Dtype, usize)> {
        let (dtype, stride) = match field {
            PointerField::Input => (self.input, args.input_stride),
            PointerField::Output => (self.output, args.output_stride),
            PointerField::Extra(number) => {
                let extra = self
                    .extras()
                    .get(number)
                    .filter(|extra| extra.per == Per::Element)?;
                (extra.dtype, args.extra_strides[number])
            }
            PointerField::Part(_) | PointerField::GroupEnds => return None,
        };
        Some((dtype, if stride == 0 { args.columns } else { stride }))
    }

    /// The sizes of the buffers without a stride.
    fn sizes(&self, args: &Args) -> Result<[usize; PointerField::COUNT]> {
        self.kernel.buffer_sizes(args).map_err(|error| match error {
            // The rows are longer than the kernel can hold.
            Error::Choice(cause) => Failure::new(Status::TooLarge, cause),
            other => other.into(),
        })
    }

    fn length(&self, args: &Args, field: PointerField, sizes: &[usize]) -> Result<usize> {
        Ok(match (self.wide(args, field), field) {
            (Some((dtype, stride)), _) => {
                Tensor::span_bytes(dtype, &[args.rows, args.columns], stride)?
            }
            (None, PointerField::GroupEnds) => args.groups * size_of::<u32>(),
            (None, _) => sizes[field.index()],
        })
    }

    /// A span for each field, which is empty if the call does not use the field.
    fn spans(&self, args: &Args) -> Result<[BufferSpan; PointerField::COUNT]> {
        let mut spans = [BufferSpan::EMPTY; PointerField::COUNT];
        let sizes = self.sizes(args)?;
        for field in PointerField::all() {
            let (is_used, is_written) = match field {
                PointerField::Input => (self.operation != Operation::Dequantize, false),
                PointerField::Output => (self.operation != Operation::Quantize, true),
                PointerField::Part(_) => (
                    self.operation != Operation::FakeQuantize,
                    self.operation == Operation::Quantize,
                ),
                PointerField::Extra(number) => self
                    .extras()
                    .get(number)
                    .map_or((false, false), |extra| (true, extra.is_output)),
                PointerField::GroupEnds => (!args.group_ends.is_null(), false),
            };
            let length = if is_used {
                self.length(args, field, &sizes)?
            } else {
                0
            };
            if length == 0 {
                continue;
            }
            let start = NonNull::new(field.pointer(args).cast())
                .ok_or_else(|| Failure::null(&field.to_string()))?;
            let span = BufferSpan {
                bytes: NonNull::slice_from_raw_parts(start, length),
                is_written,
            };
            if let Some(other) =
                PointerField::all().find(|other| span.clashes_with(&spans[other.index()]))
            {
                return Err(Failure::new(
                    Status::Overlap,
                    format!("`{field}` overlaps `{other}`"),
                ));
            }
            spans[field.index()] = span;
        }
        Ok(spans)
    }
}
