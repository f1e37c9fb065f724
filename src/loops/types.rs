//! The types of a loop program's values.

use std::fmt;

/// The memory that a pointer refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Host,
    /// A GPU's own memory.
    Global,
    /// The memory that the threads of one GPU block share.
    Shared,
    /// An array in source code. Offsets count its entries, and not bytes.
    Array,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scalar {
    /// An integer of the given width in bits. Schedules keep floats as their bits.
    Int(usize),
    F32,
    F16,
    Bf16,
    Pointer(Space),
}

/// A vector of any length, or with one lane a scalar. Emitters split vectors into registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub scalar: Scalar,
    pub lanes: usize,
}

pub(crate) const BOOL: Type = Type::int(1);
pub(crate) const I8: Type = Type::int(8);
pub(crate) const I16: Type = Type::int(16);
pub(crate) const I32: Type = Type::int(32);
pub(crate) const I64: Type = Type::int(64);
pub(crate) const F32: Type = Type::of(Scalar::F32);
pub(crate) const POINTER: Type = Type::of(Scalar::Pointer(Space::Host));
pub(crate) const GLOBAL: Type = Type::of(Scalar::Pointer(Space::Global));
pub(crate) const ARRAY: Type = Type::of(Scalar::Pointer(Space::Array));
pub(crate) const SHARED: Type = Type::of(Scalar::Pointer(Space::Shared));

impl Type {
    pub const fn of(scalar: Scalar) -> Self {
        Self { scalar, lanes: 1 }
    }

    pub const fn int(bits: usize) -> Self {
        Self::of(Scalar::Int(bits))
    }

    /// The type that moves a power of two of bytes at once: an integer up to 8, and a vector of
    /// bytes beyond.
    pub const fn of_bytes(bytes: usize) -> Self {
        if bytes <= 8 {
            Self::int(8 * bytes)
        } else {
            I8.by(bytes)
        }
    }

    /// This type's scalar in a vector of `lanes` lanes.
    pub const fn by(self, lanes: usize) -> Self {
        Self { lanes, ..self }
    }

    /// The width of one lane.
    pub fn bits(self) -> usize {
        match self.scalar {
            Scalar::Int(bits) => bits,
            Scalar::F32 => 32,
            Scalar::F16 | Scalar::Bf16 => 16,
            Scalar::Pointer(_) => 64,
        }
    }

    /// The size of all lanes together.
    pub fn bytes(self) -> usize {
        self.bits() * self.lanes / 8
    }

    pub fn is_pointer(self) -> bool {
        matches!(self.scalar, Scalar::Pointer(_))
    }

    /// A constant's bits, without its sign extended.
    pub fn unsigned(self, constant: i64) -> u64 {
        constant as u64 & u64::MAX >> (64 - self.bits())
    }

    /// The low bits of a number that fit in a lane, with their sign extended. Constants are kept in
    /// this form.
    pub fn wrap(self, number: i64) -> i64 {
        let spare = 64_usize.saturating_sub(self.bits());
        number << spare >> spare
    }
}

impl From<narrowcast_ir::internal::lane::Type> for Type {
    fn from(ty: narrowcast_ir::internal::lane::Type) -> Self {
        Self::int(ty.bits() as usize)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scalar {
            _ if self.lanes > 1 => write!(f, "{}x{}", self.by(1), self.lanes),
            Scalar::Int(1) => f.write_str("bool"),
            Scalar::Int(bits) => write!(f, "i{bits}"),
            Scalar::F32 => f.write_str("f32"),
            Scalar::F16 => f.write_str("f16"),
            Scalar::Bf16 => f.write_str("bf16"),
            Scalar::Pointer(Space::Host) => f.write_str("ptr"),
            Scalar::Pointer(Space::Global) => f.write_str("global_ptr"),
            Scalar::Pointer(Space::Shared) => f.write_str("shared_ptr"),
            Scalar::Pointer(Space::Array) => f.write_str("array"),
        }
    }
}
