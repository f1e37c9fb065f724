//! The straight-line SSA form that both levels of the kernel IR share.

use std::convert::Infallible;
use std::fmt::{self, Debug, Display};
use std::hash::Hash;
use std::ops::Index;

use rustc_hash::FxHashMap;

use super::Port;
use crate::loops::Loop;
use crate::math::Level;

/// The operations of one level of the IR.
pub trait Dialect: Clone + Debug + Display + Eq + Hash {
    type Type: Copy + Debug + Display + Eq;

    /// The type of the result, or `None` if the operation does not take such operands.
    fn result_type(&self, operands: &[Self::Type]) -> Option<Self::Type>;

    /// The level of the result, for operations where it is not the highest of the operands' levels.
    fn own_level(&self) -> Option<Level>;

    /// Whether a value of this type can be stored to a port.
    fn is_storable(ty: Self::Type) -> bool;

    /// Whether the operation combines the elements of a tile or the tensor.
    fn is_reduction(&self) -> bool;

    /// Whether the operation is a guard. Schedules branch on guards for each run of elements, so
    /// their results must belong to elements.
    fn is_guard(&self) -> bool;
}

/// The result of one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub(super) u32);

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

#[derive(Clone, Debug)]
pub struct Inst<Op: Dialect> {
    pub op: Op,
    pub args: Vec<Value>,
    pub ty: Op::Type,
    pub level: Level,
}

/// A value that is stored to a port, once for each element, tile or tensor as `level` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Store {
    pub port: Port,
    pub level: Level,
    pub value: Value,
}

/// Pure instructions, each after its operands, and the stores of their results.
#[derive(Clone, Debug)]
pub struct Program<Op: Dialect> {
    pub(super) insts: Vec<Inst<Op>>,
    pub stores: Vec<Store>,
    /// Only a fit and an inline step have loops.
    pub loops: Vec<Loop<Value>>,
    /// Reductions of the tensor that the program finds for other steps, whether it needs them or not.
    pub shared: Vec<Value>,
    /// Lets [`push`](Self::push) reuse an equal instruction.
    known: FxHashMap<(Op, Vec<Value>), Value>,
}

impl<Op: Dialect> Default for Program<Op> {
    fn default() -> Self {
        Self {
            insts: Vec::new(),
            stores: Vec::new(),
            loops: Vec::new(),
            shared: Vec::new(),
            known: FxHashMap::default(),
        }
    }
}

impl<Op: Dialect> Index<Value> for Program<Op> {
    type Output = Inst<Op>;

    fn index(&self, value: Value) -> &Inst<Op> {
        &self.insts[value.index()]
    }
}

impl<Op: Dialect> Program<Op> {
    /// The result of `op` on `args`.
    ///
    /// # Panics
    ///
    /// If the operands' types are wrong, which is a bug in the calling pass: recipes are checked
    /// before.
    pub fn push(&mut self, op: Op, args: &[Value]) -> Value {
        let key = (op, args.to_vec());
        if let Some(&value) = self.known.get(&key) {
            return value;
        }
        let (op, args) = key.clone();
        let (ty, level) = self.infer(&op, &args);
        let ty = ty.unwrap_or_else(|| panic!("`{op}` does not take {:?}", self.types(&args)));
        let value = Value(self.insts.len() as u32);
        self.insts.push(Inst {
            op,
            args,
            ty,
            level,
        });
        self.known.insert(key, value);
        value
    }

    /// The result of `op` on `args`, if the program has it.
    pub fn find(&self, op: Op, args: &[Value]) -> Option<Value> {
        self.known.get(&(op, args.to_vec())).copied()
    }

    fn types(&self, values: &[Value]) -> Vec<Op::Type> {
        values.iter().map(|&value| self[value].ty).collect()
    }

    pub(super) fn infer(&self, op: &Op, args: &[Value]) -> (Option<Op::Type>, Level) {
        let highest = args
            .iter()
            .map(|&arg| self[arg].level)
            .max()
            .unwrap_or(Level::Constant);
        (
            op.result_type(&self.types(args)),
            op.own_level().unwrap_or(highest),
        )
    }

    /// Every value, operands before their users.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = Value> + ExactSizeIterator + use<Op> {
        (0..self.insts.len() as u32).map(Value)
    }

    /// The values that `roots` depend on, themselves included, in order. `operands` says what a
    /// value needs.
    pub fn reachable<'a, I: IntoIterator<Item = &'a Value>>(
        &'a self,
        roots: impl IntoIterator<Item = Value>,
        operands: impl Fn(Value, &'a Inst<Op>) -> I,
    ) -> Vec<Value> {
        let mut needed = vec![false; self.insts.len()];
        roots
            .into_iter()
            .for_each(|root| needed[root.index()] = true);
        for value in self.values().rev() {
            if needed[value.index()] {
                operands(value, &self[value])
                    .into_iter()
                    .for_each(|arg| needed[arg.index()] = true);
            }
        }
        self.values()
            .filter(|value| needed[value.index()])
            .collect()
    }

    /// Builds a program from what `translate` makes of each instruction that a store needs. It is
    /// given the instruction's value here, and its operands there.
    pub(super) fn translate<To: Dialect>(
        &self,
        mut translate: impl FnMut(&mut Program<To>, Value, &[Value]) -> Value,
    ) -> Program<To> {
        let Ok(result) = self.try_translate(|result, value, args| {
            Ok::<_, Infallible>(translate(result, value, args))
        });
        result
    }

    pub(super) fn try_translate<To: Dialect, Error>(
        &self,
        mut translate: impl FnMut(&mut Program<To>, Value, &[Value]) -> Result<Value, Error>,
    ) -> Result<Program<To>, Error> {
        let mut result = Program::default();
        let mut renamed = FxHashMap::default();
        let stored = self.stores.iter().map(|store| store.value);
        let roots = stored.chain(self.loops.iter().flat_map(Loop::operands));
        for value in self.reachable(roots.chain(self.shared.clone()), |_, inst| &inst.args) {
            let args: Vec<Value> = self[value].args.iter().map(|arg| renamed[arg]).collect();
            renamed.insert(value, translate(&mut result, value, &args)?);
        }
        result.stores = self
            .stores
            .iter()
            .map(|store| Store {
                value: renamed[&store.value],
                ..*store
            })
            .collect();
        result.loops = self
            .loops
            .iter()
            .map(|own| own.map(|value| renamed[&value]))
            .collect();
        result.shared = self.shared.iter().map(|value| renamed[value]).collect();
        Ok(result)
    }

    /// A copy of the program without the instructions that no store needs.
    pub fn pruned(&self) -> Self {
        self.translate(|pruned, value, args| pruned.push(self[value].op.clone(), args))
    }
}

impl<Op: Dialect> Display for Program<Op> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for value in self.values() {
            let Inst {
                op,
                args,
                ty,
                level,
            } = &self[value];
            write!(f, "{level:<8} {value}: {ty} = {op}")?;
            for (position, arg) in args.iter().enumerate() {
                write!(f, "{} {arg}", if position == 0 { "" } else { "," })?;
            }
            writeln!(f)?;
        }
        for (
            number,
            Loop {
                kind,
                scope,
                variables,
            },
        ) in self.loops.iter().enumerate()
        {
            writeln!(f, "loop{number} in each {scope}: {kind}")?;
            for (position, own) in variables.iter().enumerate() {
                writeln!(
                    f,
                    "    .{position} per {}: from {} to {}",
                    own.scope, own.start, own.next
                )?;
            }
        }
        self.stores
            .iter()
            .try_for_each(|Store { port, level, value }| {
                writeln!(f, "{level:<8} store[{port}] {value}")
            })
    }
}
