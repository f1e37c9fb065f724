//! The lane program: what one lane of a vector, or one GPU thread, does for one element or tile.
//!
//! An operation names a format only for a target's own conversions. A back end maps each operation
//! to instructions, for as many lanes as it likes.

use std::fmt;

use super::{Dialect, Port, Store, Value};
use crate::loops::Variable;
use crate::math::Level;
use crate::scope::Scope;
use crate::{FloatFormat, Format, named_enum};

pub type Program = super::Program<Op>;

named_enum! {
    /// What a lane holds. An f32 is its bits, and a condition is a mask of all ones or all zeros.
    pub enum Type as "lane type" {
        I8 = "i8",
        I16 = "i16",
        I32 = "i32",
        /// 32 bits that an even lane shares with the next.
        Pair = "pair",
    }
}

impl Type {
    /// The width that operations work in.
    pub fn bits(self) -> u32 {
        match self {
            Self::I8 => 8,
            Self::I16 => 16,
            Self::I32 | Self::Pair => 32,
        }
    }

    /// The bytes that each lane takes up.
    pub fn bytes_per_lane(self) -> usize {
        if self == Self::Pair {
            2
        } else {
            self.bits() as usize / 8
        }
    }

    /// The narrowest type for a code of that width.
    pub fn holding(bits: u32) -> Self {
        match bits {
            ..=8 => Self::I8,
            9..=16 => Self::I16,
            _ => Self::I32,
        }
    }
}

named_enum! {
    /// An operation on two integers of one type. Arithmetic wraps.
    pub enum IntOp as "integer operation" {
        Add = "add",
        Sub = "sub",
        /// Not for `I8`.
        Mul = "mul",
        And = "and",
        /// `a & !b`.
        AndNot = "and_not",
        Or = "or",
        Xor = "xor",
        MinSigned = "smin",
        MaxSigned = "smax",
        MinUnsigned = "umin",
        /// Unsigned `max(a - b, 0)`, for `I8` and `I16`.
        SubSaturating = "usub_sat",
        /// Unsigned `(a + b + 1) / 2` without overflow, for `I8` and `I16`.
        Average = "uavg",
        Equal = "eq",
        /// Signed.
        Greater = "sgt",
    }
}

named_enum! {
    /// A shift by a constant that is less than the type's width.
    pub enum Shift as "shift" {
        Left = "shl",
        RightUnsigned = "ushr",
        RightSigned = "sshr",
    }
}

named_enum! {
    /// An IEEE operation on one f32.
    pub enum FloatUnary as "float operation" {
        Sqrt = "fsqrt",
        Rint = "frint",
        Trunc = "ftrunc",
        Floor = "ffloor",
        Ceil = "fceil",
        /// From a signed integer.
        FromInt = "from_int",
    }
}

named_enum! {
    /// An IEEE operation on two f32s. A NaN result may have any sign and payload.
    pub enum FloatOp as "float operation" {
        Add = "fadd",
        Sub = "fsub",
        Mul = "fmul",
        Div = "fdiv",
        /// `if a < b { a } else { b }`.
        Lesser = "flesser",
        /// `if b < a { a } else { b }`.
        Greater = "fgreater",
        Eq = "feq",
        Ne = "fne",
        Lt = "flt",
        Le = "fle",
    }
}

named_enum! {
    /// How signed keys are reduced. The least integer is neutral, and a key may be taken in more
    /// than once.
    pub enum Fold as "fold" {
        /// The greatest, in any order.
        Max = "max",
        /// The first in row-major order of those that are greatest when their lowest bit is
        /// ignored.
        FirstMax = "first_max",
    }
}

named_enum! {
    /// A number that the call or the loop nest supplies. Rows and columns include their origins.
    pub enum Coordinate as "coordinate" {
        SeedLow = "seed_low",
        SeedHigh = "seed_high",
        /// The number of the kernel's output, which becomes a constant before a back end sees the
        /// program.
        Output = "output",
        ColumnOrigin = "column_origin",
        RowLow = "row_low",
        RowHigh = "row_high",
        Column = "column",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Const(Type, u32),
    /// A code from a port that has one at that level. Bits beyond the code's width are arbitrary.
    Load(Port, Level, Type),
    Coordinate(Coordinate),
    Reduce(Fold, Scope),
    /// The f32 that a leaf of one of the program's loops holds.
    Variable(Variable, Level),
    Int(IntOp),
    Shift(Shift, u32),
    FloatUnary(FloatUnary),
    Float(FloatOp),
    /// `(mask, if_set, if_clear)`.
    Select,
    /// From a signed integer to one half as wide, saturating to its signed range.
    NarrowSigned,
    /// From a signed integer to one half as wide, saturating to its unsigned range.
    NarrowUnsigned,
    /// `(low, high)`: the halves of an integer twice as wide.
    Join,
    /// To a `Pair`, from an `I32` that is the same throughout a row.
    Share,
    /// `(column, start)`: `start` plus this many times the column of a `Pair`'s first lane. `start`
    /// must be the same throughout a row.
    Ramp(u32),
    /// From a `Pair`: the low half for the even lane, and the high half for the odd one.
    Split,
    /// The sum of an `I32`'s signed low and high halves, times these weights.
    WeighHalves(i16, i16),
    /// How far an `I32`'s unsigned low half exceeds this limit, or 0.
    LowHalfExcess(u16),
    /// The table's entry for an unsigned `I8`, or 0 past its end.
    Lookup([u8; 16]),
    /// An `I32`: `bits` where `places` has the bit for the element's place in its run, and else 0.
    Pattern {
        run: usize,
        places: u128,
        bits: u32,
    },
    /// Of each two f32 elements whose places in a run differ by just this bit, the first gets their
    /// sum, and the second the first minus the second. A schedule keeps each run together.
    Butterfly(usize),
    /// `(guard_mask, fast, slow)`: means `slow`, but lets a schedule compute only `fast` where that
    /// is safe.
    ///
    /// The *guard mask* is nonzero in the lanes where `fast` may be wrong. Wherever it is zero,
    /// `fast` equals `slow`. Unlike a condition, it need not be all ones where it is set.
    Guard,

    // The operations below come only for a target that asks for them.
    /// `a * b + c`, rounded once.
    MulAdd,
    /// The low bits of an integer.
    Truncate(Type),
    /// The target's conversion of an f32 to a code. The conversion's [`Excess`](super::Excess) says
    /// what becomes of NaN and of too large a number.
    ToFormat(FloatFormat),
    /// The target's conversion of a code to f32. A NaN may have any sign and payload.
    FromFormat(FloatFormat),
}

impl Dialect for Op {
    type Type = Type;

    fn result_type(&self, operands: &[Type]) -> Option<Type> {
        use Type::{I8, I16, I32, Pair};
        Some(match (self, operands) {
            (Self::Const(ty, bits), []) if u64::from(*bits) >> ty.bits() == 0 => *ty,
            (Self::Load(_, _, ty), []) => *ty,
            (Self::Ramp(_), [I32, I32]) | (Self::Share, [I32]) => Pair,
            (Self::Coordinate(_) | Self::Variable(..) | Self::Pattern { .. }, [])
            | (Self::Butterfly(_), [I32]) => I32,
            (Self::Reduce(Fold::Max, _), [ty @ (I16 | I32)]) | (Self::Reduce(_, _), [ty @ I32]) => {
                *ty
            }
            (Self::Int(IntOp::Mul), [I8, _]) => return None,
            (Self::Int(IntOp::SubSaturating | IntOp::Average), [I32 | Pair, _]) => return None,
            (Self::Int(_), [a, b]) if a == b => *a,
            (Self::Shift(_, amount), [ty]) if *amount < ty.bits() => *ty,
            (Self::FloatUnary(_) | Self::WeighHalves(..) | Self::LowHalfExcess(_), [I32])
            | (Self::Float(_), [I32, I32]) => I32,
            (Self::Select, [mask, a, b]) if mask == a && a == b => *a,
            (Self::NarrowSigned | Self::NarrowUnsigned, [I16]) | (Self::Lookup(_), [I8]) => I8,
            (Self::NarrowSigned | Self::NarrowUnsigned, [I32])
            | (Self::Join, [I8, I8])
            | (Self::Split, [Pair]) => I16,
            (Self::Join, [I16, I16]) => I32,
            (Self::Guard, [_, fast, slow]) if fast == slow => *fast,
            (Self::MulAdd, [I32, I32, I32]) => I32,
            (Self::Truncate(to), [from @ (I16 | I32)]) if to < from => *to,
            (Self::ToFormat(format), [I32]) => Type::holding(format.bits()),
            (Self::FromFormat(format), [ty]) if *ty == Type::holding(format.bits()) => I32,
            _ => return None,
        })
    }

    fn own_level(&self) -> Option<Level> {
        match self {
            Self::Load(_, level, _) | Self::Variable(_, level) => Some(*level),
            Self::Reduce(_, scope) => Some(scope.level()),
            Self::Coordinate(
                Coordinate::SeedLow | Coordinate::SeedHigh | Coordinate::ColumnOrigin,
            ) => Some(Level::Tensor),
            Self::Coordinate(Coordinate::Output) => Some(Level::Constant),
            Self::Coordinate(_) | Self::Pattern { .. } => Some(Level::Element),
            _ => None,
        }
    }

    fn is_storable(ty: Type) -> bool {
        ty != Type::Pair
    }

    fn is_reduction(&self) -> bool {
        matches!(self, Self::Reduce(..))
    }

    fn is_guard(&self) -> bool {
        *self == Self::Guard
    }
}

/// One way to compute the elements' stores, without guards. A tier is right where all its guard
/// masks are zero.
#[derive(Clone, Debug)]
pub struct Tier {
    pub guard_masks: Vec<Value>,
    pub stores: Vec<Store>,
}

impl Program {
    /// The program that draws the random bits of one of a kernel's outputs.
    pub(super) fn for_output(&self, number: u32) -> Self {
        self.translate(|result, value, args| match self[value].op {
            Op::Coordinate(Coordinate::Output) => result.push(Op::Const(Type::I32, number), &[]),
            ref op => result.push(op.clone(), args),
        })
    }

    /// A program that stores the tiles' reductions at [`Port::Keys`], and this one with loads in
    /// their place. `None` if it has no such reductions.
    pub fn split_at_tiles(&self) -> Option<[Self; 2]> {
        let is_key = |&value: &Value| matches!(self[value].op, Op::Reduce(_, Scope::Tile));
        let keys = Vec::from_iter(self.values().filter(is_key));
        let store = |(number, &value)| Store {
            port: Port::Keys(number),
            level: Level::Tile,
            value,
        };
        let mut gather = self.clone();
        gather.stores = keys.iter().enumerate().map(store).collect();
        gather.shared.clear();
        let cast =
            self.translate(
                |result, value, args| match keys.iter().position(|&key| key == value) {
                    Some(number) => result.push(
                        Op::Load(Port::Keys(number), Level::Tile, self[value].ty),
                        &[],
                    ),
                    None => result.push(self[value].op.clone(), args),
                },
            );
        (!keys.is_empty()).then(|| [gather.pruned(), cast.pruned()])
    }

    /// The program that takes the slow side of every guard.
    pub fn without_guards(&self) -> Self {
        let slow = self.translate(|result, value, args| match self[value].op {
            Op::Guard => args[2],
            ref op => result.push(op.clone(), args),
        });
        slow.pruned()
    }

    /// Whether a guard lies where no schedule can branch on it: in a program with loops, or before
    /// a reduction.
    pub(super) fn hides_guards(&self) -> bool {
        let reductions = self.values().filter(|&value| self[value].op.is_reduction());
        let hidden = if self.loops.is_empty() {
            self.reachable(reductions, |_, inst| &inst.args)
        } else {
            self.values().collect()
        };
        hidden.into_iter().any(|value| self[value].op.is_guard())
    }

    /// How many neighbouring elements must be computed together.
    pub fn run(&self) -> usize {
        let distance = |value: Value| {
            if let Op::Butterfly(distance) = self[value].op {
                2 * distance
            } else {
                1
            }
        };
        self.values().map(distance).max().unwrap_or(1)
    }

    /// Adds a copy of the elements' work for each way to resolve the guards, fastest first: every
    /// fast path; then only those that no single element can spoil; then none. The last tier has no
    /// guard masks.
    pub fn tiers(&mut self) -> Vec<Tier> {
        let mut tiers: Vec<Tier> = Vec::new();
        for risked in [Some(Level::Element), Some(Level::Tile), None] {
            let tier = self.tier(risked);
            if tiers
                .last()
                .is_none_or(|previous| previous.guard_masks != tier.guard_masks)
            {
                tiers.push(tier);
            }
        }
        tiers
    }

    /// Takes the fast side of each guard whose mask is of level `risked` or lower.
    fn tier(&mut self, risked: Option<Level>) -> Tier {
        let mut stores: Vec<Store> = self
            .stores
            .iter()
            .filter(|store| store.level == Level::Element)
            .copied()
            .collect();
        let is_taken = |program: &Self, args: &[Value]| Some(program[args[0]].level) <= risked;
        let needed = self.reachable(
            stores.iter().map(|store| store.value),
            |_, inst| match inst.op {
                Op::Guard if is_taken(self, &inst.args) => &inst.args[..2],
                Op::Guard => &inst.args[2..],
                _ => &inst.args[..],
            },
        );
        let mut renamed: Vec<Value> = self.values().collect();
        let mut guard_masks = Vec::new();
        for value in needed {
            let args: Vec<Value> = self[value]
                .args
                .iter()
                .map(|arg| renamed[arg.index()])
                .collect();
            renamed[value.index()] = match self[value].op.clone() {
                Op::Guard if is_taken(self, &self[value].args) => {
                    guard_masks.extend((!guard_masks.contains(&args[0])).then_some(args[0]));
                    args[1]
                }
                Op::Guard => args[2],
                op => self.push(op, &args),
            };
        }
        stores
            .iter_mut()
            .for_each(|store| store.value = renamed[store.value.index()]);
        Tier {
            guard_masks,
            stores,
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Const(_, bits) => write!(f, "{bits:#x}"),
            Self::Load(port, ..) => write!(f, "load[{port}]"),
            Self::Coordinate(coordinate) => write!(f, "{coordinate}"),
            Self::Reduce(fold, _) => write!(f, "reduce[{fold}]"),
            Self::Variable(variable, _) => variable.fmt(f),
            Self::Int(op) => write!(f, "{op}"),
            Self::Shift(shift, amount) => write!(f, "{shift}[{amount}]"),
            Self::FloatUnary(op) => write!(f, "{op}"),
            Self::Float(op) => write!(f, "{op}"),
            Self::Select => f.write_str("select"),
            Self::NarrowSigned => f.write_str("snarrow"),
            Self::NarrowUnsigned => f.write_str("unarrow"),
            Self::Join => f.write_str("join"),
            Self::Share => f.write_str("share"),
            Self::Ramp(stride) => write!(f, "ramp[{stride:#x}]"),
            Self::Split => f.write_str("split"),
            Self::LowHalfExcess(limit) => write!(f, "low_half_excess[{limit:#x}]"),
            Self::WeighHalves(low, high) => write!(f, "weigh_halves[{low}, {high}]"),
            Self::Lookup(table) => write!(f, "lookup{table:?}"),
            Self::Pattern { run, places, bits } => {
                write!(f, "pattern[{bits:#x} at {places:#x} of {run}]")
            }
            Self::Butterfly(distance) => write!(f, "butterfly[{distance}]"),
            Self::Guard => f.write_str("guard"),
            Self::MulAdd => f.write_str("fma"),
            Self::Truncate(_) => f.write_str("truncate"),
            Self::ToFormat(format) => write!(f, "to_format[{}]", Format::from(*format)),
            Self::FromFormat(format) => write!(f, "from_format[{}]", Format::from(*format)),
        }
    }
}
