//! The nodes of a loop program.

use narrowcast_ir::internal::lane;
use narrowcast_ir::named_enum;

use super::types::Type;

/// A typed variable or constant. Each variable is defined once, and numbers rise in the order of
/// definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Operand {
    pub atom: Atom,
    pub ty: Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Atom {
    Variable(usize),
    /// This number in every lane, as [`Type::wrap`] leaves it.
    Constant(i64),
}

impl Operand {
    pub fn variable(self) -> Option<usize> {
        if let Atom::Variable(number) = self.atom {
            Some(number)
        } else {
            None
        }
    }

    pub fn constant(self) -> Option<i64> {
        if let Atom::Constant(number) = self.atom {
            Some(number)
        } else {
            None
        }
    }
}

named_enum! {
    /// Wrapping integer arithmetic. Operands are unsigned unless the name says otherwise.
    pub(crate) enum Binary as "operation" {
        /// The first operand may be a pointer. The second is then a signed number of bytes, of any
        /// width.
        Add = "add",
        Sub = "sub",
        Mul = "mul",
        Div = "div",
        Rem = "rem",
        And = "and",
        Or = "or",
        Xor = "xor",
        ShiftLeft = "shl",
        ShiftRight = "ushr",
        ShiftRightSigned = "sshr",
        Min = "umin",
        Max = "umax",
        MinSigned = "smin",
        MaxSigned = "smax",
    }
}

named_enum! {
    pub(crate) enum Comparison as "comparison" {
        Equal = "eq",
        Unequal = "ne",
        Below = "ult",
        AtLeast = "uge",
        LessSigned = "slt",
        GreaterSigned = "sgt",
    }
}

/// What an emitter should know of a loop. It changes no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LoopHint {
    None,
    /// The loop must not be unrolled.
    Rolled,
    /// The loop takes most of the time, so constants deserve registers. Where a vector takes
    /// several registers, each operation should be done for `abreast` of them in a row, which hides
    /// the latency of long float chains.
    Hot {
        abreast: usize,
    },
}

/// The registers that x86's `cpuid` answers in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CpuidRegister {
    Eax,
    Ebx,
    Ecx,
}

/// An operation. Brackets list its operands. In `Binary`, `Compare`, `Select` and `Lane`, a scalar
/// operand stands for every lane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    // Values
    /// A constant with these lanes.
    Vector(Vec<i64>),
    /// An arbitrary value. No branch may depend on it.
    Undefined,
    Binary(Binary),
    Compare(Comparison),
    /// `(condition, if_true, if_false)`.
    Select,
    /// Truncates or extends each lane.
    Resize {
        is_signed: bool,
    },
    /// The same bits as another type. It also turns an `i64` into a pointer and back.
    Bitcast,
    LeadingZeros,
    /// An operation of the lane program that is the same for each lane, wherever that lies.
    Lane(lane::Op),
    /// A scalar in every lane.
    Splat,
    /// A vector of its scalar operands.
    FromLanes,
    /// `(first, second)`: the lanes at these positions, counted through both vectors. One position
    /// gives a scalar.
    Shuffle(Vec<usize>),
    /// `(first, second)`: narrows with saturation. Each 16 bytes of the result hold the same 16
    /// bytes of `first` and then of `second`.
    NarrowBlocks {
        is_signed: bool,
    },
    /// `(table, indices)`: for each index, which is below 16, that byte among the same 16 bytes of
    /// the table.
    LookUpBlocks,
    /// `JoinPairs(bits)`: packs each two `bits`-bit codes into a double-width lane, first lowest.
    JoinPairs(usize),
    /// The greatest of a vector's signed lanes.
    ReduceMax,

    // Memory
    /// The address of a stack slot of this size, aligned to 16 or more, live for the whole call.
    Stack(usize),
    /// In source code, a new array with this many entries of this type.
    Array(Type, usize),
    /// The address of a word that lasts as long as the program and starts as 0. A function has at
    /// most one.
    Static,
    /// `(address)`.
    Load {
        alignment: usize,
    },
    /// `(address, value)`. An emitter may store a wide vector's first lanes before it loads what
    /// later ones need, and interleave it with the stores beside it. So it must overlap neither.
    Store {
        alignment: usize,
    },
    /// `(address, value)`: a non-temporal store, aligned to its size. Other threads see it after a
    /// `Fence`.
    Stream,
    Fence,
    /// `(address)`: prefetches a cache line, at any address.
    Prefetch,
    /// `(address)`: reads a word that other threads may be writing.
    AtomicLoad,
    /// `(address, word)`: gives the word that was there, and orders other accesses.
    AtomicSwap,

    // Control
    /// `(start, end, step, state...)`: a loop over a signed index. Its region takes the index and
    /// the state, and yields the next state. The results are the last.
    For(LoopHint),
    /// `(state)`: runs its region, which yields whether to go on and the next state. The result is
    /// the last state that the region took.
    While,
    /// `(condition)`: the results of the first region if it holds, and else of the second.
    If,
    /// The results of the first region, unless that bails: then those of the second, which is cold.
    Guarded,
    /// `(masks...)`: leaves the fast side of the `Guarded` that it lies directly in, if any of
    /// their bits is set. Vectors among them fill whole blocks of 16 bytes.
    Bail,
    /// Calls an earlier function.
    Call(String),
    /// Leaves the function. It is the last instruction of its region.
    Return,

    // CPUs
    /// A register of x86's `cpuid` for this leaf, and subleaf 0.
    Cpuid(u32, CpuidRegister),
    /// The low half of x86's XCR0: the registers that the system saves.
    SavedState,
    /// `(key)`: Linux's `getauxval`.
    AuxiliaryValue,
    /// `(mode)`: sets the thread's floating-point mode, and gives the one that it had. The default
    /// mode is 0.
    ExchangeFloatMode,

    // GPUs
    /// The thread's number in its block.
    ThreadIndex,
    /// The block's number along this axis of the grid.
    BlockIndex(usize),
    /// The address of the block's shared memory.
    SharedMemory,
    Barrier,
    /// `(word, lane)`: the word of another thread of the warp. With `is_relative`, that thread's
    /// lane is this one's XOR `lane`. The whole warp must take part.
    WarpShuffle {
        is_relative: bool,
    },
    /// `(condition)`: whether it holds for any thread of the warp. The whole warp must take part.
    Vote,
    /// `(address, value)`: raises an unsigned integer to at least `value`. Only later launches read
    /// the result.
    AtomicMax,

    /// An instruction that an emitter has selected, by its name there. No schedule writes one.
    Native(String),
}

impl Op {
    /// Whether the operation has no side effect, and so can be dropped if its result is unused.
    pub fn is_pure(&self) -> bool {
        matches!(
            self,
            Self::Vector(_)
                | Self::Undefined
                | Self::Binary(_)
                | Self::Compare(_)
                | Self::Select
                | Self::Resize { .. }
                | Self::Bitcast
                | Self::LeadingZeros
                | Self::Lane(_)
                | Self::Splat
                | Self::FromLanes
                | Self::Shuffle(_)
                | Self::NarrowBlocks { .. }
                | Self::LookUpBlocks
                | Self::JoinPairs(_)
                | Self::ReduceMax
                | Self::Stack(_)
                | Self::Array(..)
                | Self::Static
                | Self::Load { .. }
                | Self::ThreadIndex
                | Self::BlockIndex(_)
                | Self::SharedMemory
        )
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Inst {
    pub op: Op,
    pub args: Vec<Operand>,
    pub regions: Vec<Region>,
    pub results: Vec<Operand>,
}

impl Inst {
    /// Visits the instruction's operands, and those of everything in its regions.
    pub fn each_operand(&self, visit: &mut impl FnMut(Operand)) {
        self.args.iter().copied().for_each(&mut *visit);
        for region in &self.regions {
            region
                .insts
                .iter()
                .for_each(|inst| inst.each_operand(visit));
            region.yields.iter().copied().for_each(&mut *visit);
        }
    }
}

/// Instructions that run in order. What they define is unknown outside.
#[derive(Clone, Debug, Default)]
pub(crate) struct Region {
    pub params: Vec<Operand>,
    pub insts: Vec<Inst>,
    pub yields: Vec<Operand>,
}

impl Region {
    /// Visits each instruction, those of nested regions included.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Inst)) {
        for inst in &self.insts {
            visit(inst);
            inst.regions.iter().for_each(|region| region.walk(visit));
        }
    }

    /// Whether the region returns from the function instead of reaching its end.
    pub fn returns(&self) -> bool {
        self.insts.last().is_some_and(|inst| inst.op == Op::Return)
    }
}

/// Who calls a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Linkage {
    /// Called by the kernel's other functions or the runtime. It may use the CPU's vectors.
    Local,
    /// Called from C. It must run on any CPU of the architecture.
    Exported,
    /// Launched by a GPU's driver, in blocks of at most `threads` threads.
    Launched { threads: u64, shared_bytes: usize },
}

#[derive(Clone, Debug)]
pub(crate) struct Function {
    pub name: String,
    pub linkage: Linkage,
    /// The body takes the function's parameters, and yields its results.
    pub body: Region,
    /// How many variables have been numbered.
    pub variables: usize,
}

impl Function {
    pub fn has(&self, op: &Op) -> bool {
        let mut is_found = false;
        self.body.walk(&mut |inst| is_found |= inst.op == *op);
        is_found
    }

    /// For each variable, the instruction that gives it. A region's parameters have none.
    pub fn definitions(&self) -> Vec<Option<&Inst>> {
        let mut definitions = vec![None; self.variables];
        self.body.walk(&mut |inst| {
            for variable in inst.results.iter().filter_map(|result| result.variable()) {
                definitions[variable] = Some(inst);
            }
        });
        definitions
    }
}
