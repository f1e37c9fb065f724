//! Prints loop programs as MLIR. All MLIR text is written here, and only numbers and this crate's
//! own words go into it.

mod control;
mod modules;
mod operations;

use std::fmt::{self, Display, Write};

use rustc_hash::FxHashMap;

#[cfg(feature = "mlir")]
pub(super) use self::modules::{CpuModule, gpu_module};
pub(crate) use self::modules::{fragment, portable_text};
use super::select::{Isa, Selector};
use crate::emit::float_mode::Exchange;
use crate::loops::{Atom, Builder, Function, Inst, Operand, Scalar, Space, Type, Value, list};

/// A type as MLIR spells it.
#[derive(Clone, Copy)]
pub(crate) struct MlirType {
    pub ty: Type,
    /// Whether the type is a vector even with one lane, which a loop program calls a scalar.
    pub is_vector: bool,
}

impl From<Type> for MlirType {
    fn from(ty: Type) -> Self {
        Self {
            ty,
            is_vector: ty.lanes > 1,
        }
    }
}

impl Display for MlirType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ty.scalar {
            _ if self.is_vector => {
                write!(f, "vector<{}x{}>", self.ty.lanes, Self::from(self.ty.by(1)))
            }
            Scalar::Int(bits) => write!(f, "i{bits}"),
            Scalar::F32 | Scalar::F16 | Scalar::Bf16 => self.ty.fmt(f),
            Scalar::Pointer(Space::Host | Space::Array) => f.write_str("!llvm.ptr"),
            Scalar::Pointer(Space::Global) => f.write_str("!llvm.ptr<1>"),
            Scalar::Pointer(Space::Shared) => f.write_str("!llvm.ptr<3>"),
        }
    }
}

/// One of MLIR's values.
#[derive(Clone, Copy)]
struct SsaName {
    number: usize,
    ty: MlirType,
}

impl Display for SsaName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.number)
    }
}

fn types(names: &[SsaName]) -> String {
    list(names.iter().map(|name| name.ty))
}

fn declared(names: &[SsaName]) -> String {
    list(names.iter().map(|name| format!("{name}: {}", name.ty)))
}

/// The names and then their types, as terminators take them.
fn typed(names: &[SsaName]) -> String {
    if names.is_empty() {
        String::new()
    } else {
        format!("{} : {}", list(names), types(names))
    }
}

/// Prints the body of one function.
struct Printer<'f> {
    function: &'f Function,
    selector: Selector<'f>,
    /// The CPU's mode exchange, needed only by code that changes the floating-point mode.
    exchange: Option<&'static Exchange>,
    text: String,
    /// The next free number for a value or a block.
    numbers: usize,
    /// The variables whose values MLIR knows by another name.
    aliases: FxHashMap<usize, Operand>,
}

impl<'f> Printer<'f> {
    fn new(function: &'f Function, isa: Isa, exchange: Option<&'static Exchange>) -> Self {
        Self {
            function,
            selector: Selector {
                isa,
                is_fragment: false,
                definitions: function.definitions(),
            },
            exchange,
            text: String::new(),
            numbers: function.variables,
            aliases: FxHashMap::default(),
        }
    }

    fn line(&mut self, line: impl Display) {
        _ = writeln!(self.text, "    {line}");
    }

    fn fresh_number(&mut self) -> usize {
        self.numbers += 1;
        self.numbers - 1
    }

    /// An operation with one result, which the loop program has no variable for.
    fn temporary(&mut self, ty: impl Into<MlirType>, operation: impl Display) -> SsaName {
        let result = SsaName {
            number: self.fresh_number(),
            ty: ty.into(),
        };
        self.line(format_args!("{result} = {operation}"));
        result
    }

    /// An operand's name. A constant is written out anew for each use.
    fn name(&mut self, operand: Operand) -> SsaName {
        let ty = MlirType::from(operand.ty);
        match operand.atom {
            Atom::Variable(number) if let Some(&alias) = self.aliases.get(&number) => {
                self.name(alias)
            }
            Atom::Variable(number) => SsaName { number, ty },
            Atom::Constant(number) if ty.is_vector => {
                self.temporary(ty, format_args!("arith.constant dense<{number}> : {ty}"))
            }
            Atom::Constant(number) => {
                self.temporary(ty, format_args!("arith.constant {number} : {ty}"))
            }
        }
    }

    fn names(&mut self, operands: &[Operand]) -> Vec<SsaName> {
        operands.iter().map(|&operand| self.name(operand)).collect()
    }

    fn alias(&mut self, results: &[Operand], values: &[Operand]) {
        self.aliases.extend(
            results
                .iter()
                .filter_map(|result| result.variable())
                .zip(values.iter().copied()),
        );
    }

    /// Prints the instructions that `write` adds, and gives its results.
    fn expand(
        &mut self,
        write: impl for<'b> FnOnce(&'b Builder, &Selector) -> Vec<Value<'b>>,
    ) -> Vec<Operand> {
        let b = Builder::after(self.numbers);
        let region = b.region(&[], |_| write(&b, &self.selector));
        self.numbers = b.variables();
        self.insts(&region.insts);
        region.yields
    }

    fn insts(&mut self, insts: &[Inst]) {
        for inst in insts {
            if !inst.regions.is_empty() {
                self.control(inst);
            } else if Selector::is_needed(&inst.op) {
                let selected = self.expand(|b, selector| vec![selector.select(b, inst)]);
                self.alias(&inst.results, &selected);
            } else {
                self.operation(inst);
            }
        }
    }
}
