//! The numbers and names by which C chooses a kernel. No number ever changes.

use std::ffi::{c_char, c_int};
use std::mem::offset_of;
use std::ptr;

use narrowcast::abi::Status;
use narrowcast::{Backend, Dtype, Operation, Outputs, Packing, ScaleLayout, UnknownName};

use crate::failure::{Failure, Result};
use crate::{c_string, growing};

/// From `input` to the parts: `codes`, `scales` and any others that the recipe stores.
pub const NARROWCAST_OP_QUANTIZE: c_int = 1;
/// From the parts to `output`.
pub const NARROWCAST_OP_DEQUANTIZE: c_int = 2;
/// Both at once, from `input` to `output`.
pub const NARROWCAST_OP_FAKE_QUANTIZE: c_int = 3;

/// IEEE single precision.
pub const NARROWCAST_TYPE_F32: c_int = 1;
/// bfloat16.
pub const NARROWCAST_TYPE_BF16: c_int = 2;
/// IEEE half precision.
pub const NARROWCAST_TYPE_F16: c_int = 3;

/// A row of codes is a little-endian stream of bits that starts on a byte.
pub const NARROWCAST_PACKING_DENSE: c_int = 0;
/// Codes of fewer than 8 bits take a byte each.
pub const NARROWCAST_PACKING_UNPACKED: c_int = 1;
/// `codes` holds all parts, in ggml's blocks.
pub const NARROWCAST_PACKING_GGML: c_int = 2;

/// Scales lie row by row, without padding.
pub const NARROWCAST_LAYOUT_ROW_MAJOR: c_int = 0;
/// Scales lie in blocks of 128 by 4, for cuBLASLt and CUTLASS.
pub const NARROWCAST_LAYOUT_128X4: c_int = 1;
/// Scales lie column by column, for DeepGEMM.
pub const NARROWCAST_LAYOUT_DEEPGEMM: c_int = 2;
/// Scales lie in blocks of 32 by 8, for AMD's aiter.
pub const NARROWCAST_LAYOUT_AMD: c_int = 3;

/// The recipe as it is written.
pub const NARROWCAST_OUTPUTS_ROWS: c_int = 0;
/// The recipe with its tile's sides swapped, into the `column_` parts.
pub const NARROWCAST_OUTPUTS_COLUMNS: c_int = 1;
/// The recipe applied to the transposed matrix, into the `column_` parts.
pub const NARROWCAST_OUTPUTS_TRANSPOSED: c_int = 2;
/// Both, from one kernel.
pub const NARROWCAST_OUTPUTS_ROWS_AND_COLUMNS: c_int = 3;
/// Both, from one kernel.
pub const NARROWCAST_OUTPUTS_ROWS_AND_TRANSPOSED: c_int = 4;

/// The optional choices for a kernel. Start from zeros, which are the defaults, and set `size`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The size of this struct in bytes.
    pub size: usize,
    /// The `NARROWCAST_TYPE_` of `output`, or 0 for the input's.
    pub output: c_int,
    /// A `NARROWCAST_PACKING_`.
    pub packing: c_int,
    /// A back end's name, such as "cranelift", "llvm" or "reference"; or null for "auto".
    pub backend: *const c_char,
    /// A `NARROWCAST_LAYOUT_`.
    pub scale_layout: c_int,
    /// A `NARROWCAST_OUTPUTS_`.
    pub outputs: c_int,
    /// Not 0 if a call may set `groups` and `group_ends`.
    pub grouped: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            size: size_of::<Self>(),
            output: 0,
            packing: 0,
            backend: ptr::null(),
            scale_layout: 0,
            outputs: 0,
            grouped: 0,
        }
    }
}

// SAFETY: see its fields.
unsafe impl growing::Growing for Options {
    const LEAST_SIZE: usize = offset_of!(Self, grouped) + size_of::<usize>();
}

/// [`Options`], checked.
pub(crate) struct CheckedOptions {
    pub output: Dtype,
    pub packing: Packing,
    pub backend: Backend,
    pub scale_layout: ScaleLayout,
    pub outputs: Outputs,
    pub is_grouped: bool,
}

impl CheckedOptions {
    /// `pointer` is null, or points to as many bytes as its `size` says.
    pub unsafe fn read(pointer: *const Options, input: Dtype) -> Result<Self> {
        let options = if pointer.is_null() {
            Options::default()
        } else {
            // SAFETY: the caller says so.
            unsafe { growing::read(pointer, "options") }?
        };
        // SAFETY: the field is a C string or null.
        let backend =
            unsafe { c_string(options.backend) }.map(|name| name.to_string_lossy().parse());
        let unknown = |error: UnknownName| Failure::new(Status::UnknownChoice, error.to_string());
        Ok(Self {
            output: if options.output == 0 {
                input
            } else {
                dtype(options.output)?
            },
            packing: packing(options.packing)?,
            backend: backend.transpose().map_err(unknown)?.unwrap_or_default(),
            scale_layout: scale_layout(options.scale_layout)?,
            outputs: outputs(options.outputs)?,
            is_grouped: options.grouped != 0,
        })
    }
}

pub(crate) fn operation(number: c_int) -> Result<Operation> {
    match number {
        NARROWCAST_OP_QUANTIZE => Ok(Operation::Quantize),
        NARROWCAST_OP_DEQUANTIZE => Ok(Operation::Dequantize),
        NARROWCAST_OP_FAKE_QUANTIZE => Ok(Operation::FakeQuantize),
        _ => Err(unknown("operation", number)),
    }
}

pub(crate) fn dtype(number: c_int) -> Result<Dtype> {
    match number {
        NARROWCAST_TYPE_F32 => Ok(Dtype::F32),
        NARROWCAST_TYPE_BF16 => Ok(Dtype::Bf16),
        NARROWCAST_TYPE_F16 => Ok(Dtype::F16),
        _ => Err(unknown("type", number)),
    }
}

fn packing(number: c_int) -> Result<Packing> {
    match number {
        NARROWCAST_PACKING_DENSE => Ok(Packing::Dense),
        NARROWCAST_PACKING_UNPACKED => Ok(Packing::Unpacked),
        NARROWCAST_PACKING_GGML => Ok(Packing::Ggml),
        _ => Err(unknown("packing", number)),
    }
}

fn scale_layout(number: c_int) -> Result<ScaleLayout> {
    match number {
        NARROWCAST_LAYOUT_ROW_MAJOR => Ok(ScaleLayout::RowMajor),
        NARROWCAST_LAYOUT_128X4 => Ok(ScaleLayout::Blocked128x4),
        NARROWCAST_LAYOUT_DEEPGEMM => Ok(ScaleLayout::DeepGemm),
        NARROWCAST_LAYOUT_AMD => Ok(ScaleLayout::Amd),
        _ => Err(unknown("scale layout", number)),
    }
}

fn outputs(number: c_int) -> Result<Outputs> {
    match number {
        NARROWCAST_OUTPUTS_ROWS => Ok(Outputs::Rows),
        NARROWCAST_OUTPUTS_COLUMNS => Ok(Outputs::Columns),
        NARROWCAST_OUTPUTS_TRANSPOSED => Ok(Outputs::Transposed),
        NARROWCAST_OUTPUTS_ROWS_AND_COLUMNS => Ok(Outputs::RowsAndColumns),
        NARROWCAST_OUTPUTS_ROWS_AND_TRANSPOSED => Ok(Outputs::RowsAndTransposed),
        _ => Err(unknown("choice of outputs", number)),
    }
}

fn unknown(what: &str, number: c_int) -> Failure {
    Failure::new(
        Status::UnknownChoice,
        format!("there is no {what} {number}"),
    )
}
