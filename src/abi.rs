//! The C interface that ahead-of-time kernels, embedded kernels and the C API share.
//!
//! Later releases add fields at the end of [`Args`], and new numbers. No field moves, and no number changes. A field
//! that lies past a caller's `size` counts as zero, so zero must mean what was done before that field existed.

use std::ffi::c_void;
use std::fmt::Write;
use std::mem::offset_of;
use std::ptr;

use narrowcast_ir::Extra;
use narrowcast_ir::internal::Port;

/// `NARROWCAST_ABI` in C. A release that adds a field or a number raises it.
const VERSION: u32 = 2;

/// A field of [`Args`], as C declares it.
pub(crate) struct Field {
    pub name: &'static str,
    /// The C type, with the space or `*` that comes before the name.
    pub c_type: &'static str,
    pub rust_type: &'static str,
    pub offset: usize,
    /// How many entries it has: one, unless it is an array.
    pub entries: usize,
    doc: &'static str,
}

impl Field {
    /// What follows the name in C. Every array has an entry for each extra, or as many for the fields.
    pub fn c_suffix(&self) -> String {
        if self.entries > 1 {
            format!("[{}]", self.entries)
        } else {
            String::new()
        }
    }
}

/// The width of pointers and `size_t` in a caller, which decides how it lays out [`Args`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Width {
    Bits32 = 4,
    Bits64 = 8,
}

impl Width {
    /// The size of one of the field's entries.
    pub fn entry_bytes(self, field: &Field) -> usize {
        if field.rust_type == "u64" {
            size_of::<u64>()
        } else {
            self as usize
        }
    }

    /// The size of the fields that lie before this offset of [`Args`]. No width has padding.
    pub fn offset(self, in_args: usize) -> usize {
        let earlier = FIELDS.iter().filter(|field| field.offset < in_args);
        earlier
            .map(|field| field.entries * self.entry_bytes(field))
            .sum()
    }
}

macro_rules! arguments {
    ($(#[doc = $doc:literal] $name:ident: $type:ty as $c_type:literal = $default:expr,)*) => {
        /// The arguments of a call, `narrowcast_args` in C. A kernel ignores the buffers that it does not use.
        #[repr(C)]
        #[derive(Clone, Copy, Debug)]
        #[non_exhaustive]
        pub struct Args {
            $(#[doc = $doc] pub $name: $type,)*
        }

        impl Default for Args {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        // A field that a later release put into padding would not change the size.
        #[cfg(target_pointer_width = "64")]
        const _: () = assert!(size_of::<Args>() == 0 $(+ size_of::<$type>())*, "`Args` has padding");

        pub(crate) const FIELDS: &[Field] = &[
            $(Field {
                name: stringify!($name),
                c_type: $c_type,
                rust_type: stringify!($type),
                offset: offset_of!(Args, $name),
                entries: if stringify!($type).as_bytes()[0] == b'[' { Extra::MAX } else { 1 },
                doc: $doc,
            },)*
        ];
    };
}

arguments! {
    /// The size of this struct in bytes.
    size: usize as "size_t " = size_of::<Args>(),
    /// The product of all the tensor's dimensions but the last.
    rows: usize as "size_t " = 0,
    /// The tensor's last dimension.
    columns: usize as "size_t " = 0,
    /// The wide tensor that is quantized.
    input: *const c_void as "const void *" = ptr::null(),
    /// Values from one row of the input to the next, or 0 for contiguous rows.
    input_stride: usize as "size_t " = 0,
    /// The wide tensor that comes back.
    output: *mut c_void as "void *" = ptr::null_mut(),
    /// Values from one row of the output to the next, or 0 for contiguous rows.
    output_stride: usize as "size_t " = 0,
    /// One value for the whole tensor.
    global_scale: *mut c_void as "void *" = ptr::null_mut(),
    /// One value for each tile.
    scales: *mut c_void as "void *" = ptr::null_mut(),
    /// One code for each tile.
    zero_points: *mut c_void as "void *" = ptr::null_mut(),
    /// One code for each element.
    codes: *mut c_void as "void *" = ptr::null_mut(),
    /// A second code for each element.
    residuals: *mut c_void as "void *" = ptr::null_mut(),
    /// The seed of stochastic rounding.
    seed: u64 as "uint64_t " = 0,
    /// The first row's number in a larger tensor, for stochastic rounding.
    row_origin: u64 as "uint64_t " = 0,
    /// The first column's number in a larger tensor, for stochastic rounding.
    column_origin: u64 as "uint64_t " = 0,
    /// Scratch memory for calls on ranges of units, for a fused kernel's blocks, and for GPU launches.
    workspace: *mut c_void as "void *" = ptr::null_mut(),
    /// The column output's `global_scale`.
    column_global_scale: *mut c_void as "void *" = ptr::null_mut(),
    /// The column output's `scales`.
    column_scales: *mut c_void as "void *" = ptr::null_mut(),
    /// The column output's `zero_points`.
    column_zero_points: *mut c_void as "void *" = ptr::null_mut(),
    /// The column output's `codes`.
    column_codes: *mut c_void as "void *" = ptr::null_mut(),
    /// The column output's `residuals`.
    column_residuals: *mut c_void as "void *" = ptr::null_mut(),
    /// The recipe's inputs and outputs, in the order in which it has them.
    extras: [*mut c_void; 8] as "void *" = [ptr::null_mut(); 8],
    /// For each of those that is per element: values from one row to the next, or 0 for contiguous rows.
    extra_strides: [usize; 8] as "size_t " = [0; 8],
    /// For a grouped kernel: how many groups the rows are cut into, or 0 for one tensor.
    groups: usize as "size_t " = 0,
    /// The row after each group's last, or null for groups of one size.
    group_ends: *const u32 as "const uint32_t *" = ptr::null(),
    /// The recipe's fields with `store`, in the order in which it has them.
    fields: [*mut c_void; 8] as "void *" = [ptr::null_mut(); 8],
    /// For a GPU launch: a word in the device's memory that is added to `seed` when the work runs, or null.
    device_seed: *const u64 as "const uint64_t *" = ptr::null(),
}

impl Args {
    /// The size of the first release's struct, and so the least `size` of a call. It never changes.
    pub const FIRST_SIZE: usize = offset_of!(Self, group_ends) + size_of::<*const u32>();
    /// The greatest `size` of a call, which bounds the search for fields of a later release.
    pub const MAX_SIZE: usize = 4096;

    /// Whether the call has groups. One that takes all rows by saying nothing of them is none.
    #[doc(hidden)]
    pub fn has_groups(&self) -> bool {
        self.groups > 1 || !self.group_ends.is_null()
    }
}

macro_rules! numbers {
    ($(#[$meta:meta])* enum $type:ident {
        $(#[doc = $doc:literal] $variant:ident as $c_name:literal = $number:literal,)*
    }) => {
        $(#[$meta])*
        #[repr(i32)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $type {
            $(#[doc = $doc] $variant = $number,)*
        }

        impl $type {
            /// Every variant.
            pub const ALL: &'static [Self] = &[$(Self::$variant,)*];

            /// The variant that has this number.
            pub fn from_number(number: i32) -> Option<Self> {
                Self::ALL.iter().copied().find(|&variant| variant as i32 == number)
            }

            /// The constant's name in C.
            pub fn c_name(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!("NARROWCAST_", $c_name),)*
                }
            }

            pub(crate) fn doc(self) -> &'static str {
                match self {
                    $(Self::$variant => $doc.trim_ascii_start(),)*
                }
            }
        }
    };
}

numbers! {
    /// What a call returns. A call that is refused has written nothing.
    enum Status {
        /// Success.
        Ok as "OK" = 0,
        /// A pointer that the call needs is null.
        NullPointer as "ERROR_NULL_POINTER" = -1,
        /// The field `size` is out of range, or a later release's field is set.
        ArgsSize as "ERROR_ARGS_SIZE" = -2,
        /// The tensor is too large.
        TooLarge as "ERROR_TOO_LARGE" = -3,
        /// A stride is less than the number of columns, and not 0.
        ShortStride as "ERROR_SHORT_STRIDE" = -4,
        /// There is no such phase, or no such range of units.
        Range as "ERROR_RANGE" = -5,
        /// There is no buffer of that number or name.
        UnknownBuffer as "ERROR_UNKNOWN_BUFFER" = -6,
        /// This CPU lacks instructions that the kernel uses.
        UnsupportedCpu as "ERROR_UNSUPPORTED_CPU" = -7,
        /// `group_ends` or a GPU's workspace is not aligned.
        Misaligned as "ERROR_MISALIGNED" = -8,
        /// The text is neither a valid recipe nor a preset's name.
        Recipe as "ERROR_RECIPE" = -9,
        /// There is no such operation, type, option or back end.
        UnknownChoice as "ERROR_UNKNOWN_CHOICE" = -10,
        /// The back end is not in this build, or cannot run on this machine.
        Unavailable as "ERROR_UNAVAILABLE" = -11,
        /// The back end cannot compile this recipe with these options.
        Compile as "ERROR_COMPILE" = -12,
        /// A buffer that the call writes overlaps another.
        Overlap as "ERROR_OVERLAP" = -13,
        /// A GPU or its driver failed. Outputs may be partly written.
        Device as "ERROR_DEVICE" = -14,
        /// The library failed within itself. Outputs may be partly written.
        Internal as "ERROR_INTERNAL" = -15,
        /// The groups do not suit the tensor or the kernel.
        Groups as "ERROR_GROUPS" = -16,
        /// Reserved: only kernels of the first release refuse a floating-point mode.
        FloatMode as "ERROR_FLOAT_MODE" = -17,
        /// The kernel has ggml's blocks, and the columns are not a whole number of them.
        PartialBlock as "ERROR_PARTIAL_BLOCK" = -18,
    }
}

numbers! {
    /// A buffer whose size can be asked for.
    enum Buffer {
        /// The field `input`.
        Input as "INPUT" = 0,
        /// The field `output`.
        Output as "OUTPUT" = 1,
        /// The field `global_scale`.
        GlobalScale as "GLOBAL_SCALE" = 2,
        /// The field `scales`.
        Scales as "SCALES" = 3,
        /// The field `zero_points`.
        ZeroPoints as "ZERO_POINTS" = 4,
        /// The field `codes`.
        Codes as "CODES" = 5,
        /// The field `residuals`.
        Residuals as "RESIDUALS" = 6,
        /// The field `column_global_scale`.
        ColumnGlobalScale as "COLUMN_GLOBAL_SCALE" = 7,
        /// The field `column_scales`.
        ColumnScales as "COLUMN_SCALES" = 8,
        /// The field `column_zero_points`.
        ColumnZeroPoints as "COLUMN_ZERO_POINTS" = 9,
        /// The field `column_codes`.
        ColumnCodes as "COLUMN_CODES" = 10,
        /// The field `column_residuals`.
        ColumnResiduals as "COLUMN_RESIDUALS" = 11,
        /// The field `extras[0]`.
        Extra0 as "EXTRA_0" = 12,
        /// The field `extras[1]`.
        Extra1 as "EXTRA_1" = 13,
        /// The field `extras[2]`.
        Extra2 as "EXTRA_2" = 14,
        /// The field `extras[3]`.
        Extra3 as "EXTRA_3" = 15,
        /// The field `extras[4]`.
        Extra4 as "EXTRA_4" = 16,
        /// The field `extras[5]`.
        Extra5 as "EXTRA_5" = 17,
        /// The field `extras[6]`.
        Extra6 as "EXTRA_6" = 18,
        /// The field `extras[7]`.
        Extra7 as "EXTRA_7" = 19,
        /// The field `workspace`.
        Workspace as "WORKSPACE" = 20,
        /// The field `fields[0]`.
        Field0 as "FIELD_0" = 21,
        /// The field `fields[1]`.
        Field1 as "FIELD_1" = 22,
        /// The field `fields[2]`.
        Field2 as "FIELD_2" = 23,
        /// The field `fields[3]`.
        Field3 as "FIELD_3" = 24,
        /// The field `fields[4]`.
        Field4 as "FIELD_4" = 25,
        /// The field `fields[5]`.
        Field5 as "FIELD_5" = 26,
        /// The field `fields[6]`.
        Field6 as "FIELD_6" = 27,
        /// The field `fields[7]`.
        Field7 as "FIELD_7" = 28,
    }
}

impl Buffer {
    /// Buffers are in the order of ports, with the workspace before the fields.
    pub(crate) fn of(port: Port) -> Self {
        Self::ALL[port.index() + usize::from(port.index() >= Port::COUNT_BEFORE_FIELDS)]
    }

    /// Where its address lies in the [`Args`].
    pub(crate) fn offset(self) -> usize {
        match self {
            Self::Input => offset_of!(Args, input),
            Self::Output => offset_of!(Args, output),
            Self::GlobalScale => offset_of!(Args, global_scale),
            Self::Scales => offset_of!(Args, scales),
            Self::ZeroPoints => offset_of!(Args, zero_points),
            Self::Codes => offset_of!(Args, codes),
            Self::Residuals => offset_of!(Args, residuals),
            Self::Workspace => offset_of!(Args, workspace),
            field if field as usize > Self::Workspace as usize => {
                offset_of!(Args, fields)
                    + (field as usize - Self::Field0 as usize) * size_of::<usize>()
            }
            // Their fields follow each other.
            later => {
                let earlier = later as usize - Self::ColumnGlobalScale as usize;
                offset_of!(Args, column_global_scale) + earlier * size_of::<usize>()
            }
        }
    }
}

/// The member of [`Args`] that holds a port's address, as C and Rust both write it.
#[cfg(feature = "aot")]
pub(crate) fn member(port: Port) -> String {
    match port {
        Port::Extra(number) => format!("extras[{number}]"),
        Port::Part(part) if let Some(number) = part.field_number() => format!("fields[{number}]"),
        _ => port.to_string(),
    }
}

/// C99 that declares [`Args`], [`Status`] and [`Buffer`]. Every header has a copy, under one include guard, so the
/// first that is included must be the newest.
#[doc(hidden)]
pub fn c_declarations() -> String {
    c_declarations_for(Width::Bits64)
}

pub(crate) fn c_declarations_for(width: Width) -> String {
    let mut text = format!(
        "#ifndef NARROWCAST_ABI\n#define NARROWCAST_ABI {VERSION}\n\n#include <stddef.h>\n#include <stdint.h>\n\n\
        // The arguments of a call. Start from zeros, and set `size`. A kernel ignores the buffers that it does not use.\n\
        typedef struct narrowcast_args {{\n"
    );
    for field @ Field {
        name, c_type, doc, ..
    } in FIELDS
    {
        _ = writeln!(
            text,
            "    {:<30}//{doc}",
            format!("{c_type}{name}{};", field.c_suffix())
        );
    }
    _ = writeln!(
        text,
        "}} narrowcast_args;\n\n\
         // The least `size`, which is the first release's, and the greatest. Fields past `size` count as zero.\n\
         #define NARROWCAST_ARGS_FIRST_SIZE {}\n#define NARROWCAST_ARGS_MAX_SIZE {}",
        width.offset(Args::FIRST_SIZE),
        Args::MAX_SIZE,
    );
    let mut constants = |head: &str, rows: Vec<(&str, i32, &str)>| {
        _ = writeln!(text, "\n// {head}\nenum {{");
        for (position, (name, number, doc)) in rows.iter().enumerate() {
            let comma = if position + 1 < rows.len() { "," } else { "" };
            _ = writeln!(
                text,
                "    {:<40}// {doc}",
                format!("{name} = {number}{comma}")
            );
        }
        text += "};\n";
    };
    constants(
        "What a call returns. A call that is refused has written nothing.",
        Status::ALL
            .iter()
            .map(|&status| (status.c_name(), status as i32, status.doc()))
            .collect(),
    );
    constants(
        "The buffers whose sizes can be asked for.",
        Buffer::ALL
            .iter()
            .map(|&buffer| (buffer.c_name(), buffer as i32, buffer.doc()))
            .collect(),
    );
    format!(
        "{text}\n#elif NARROWCAST_ABI < {VERSION}\n\
         #error \"include this header before those of older releases of narrowcast\"\n#endif\n"
    )
}
