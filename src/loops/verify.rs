//! Checks a function before an emitter sees it:
//!
//! - each variable is defined once, before its uses and in a region around them, and keeps its
//!   type;
//! - operands, results and regions have the types that their operation takes;
//! - `bail` lies directly in the fast side of `guarded`, and `return` ends its region and gives the
//!   function's results;
//! - a GPU's operations appear only in launched functions, and a CPU's only in others.
//!
//! It does not check that accesses stay within their arrays, nor a call against its callee.

use narrowcast_ir::internal::Dialect;
use narrowcast_ir::internal::lane;

use super::nodes::{Binary, Function, Inst, Linkage, Op, Operand, Region};
use super::types::{ARRAY, BOOL, GLOBAL, I8, I16, I32, I64, POINTER, SHARED, Scalar, Type};

pub(super) fn verify(function: &Function) -> Result<(), String> {
    let mut verifier = Verifier {
        function,
        in_scope: vec![None; function.variables],
    };
    verifier.region(&function.body, false)
}

struct Verifier<'a> {
    function: &'a Function,
    /// The type of each variable that can be used here.
    in_scope: Vec<Option<Type>>,
}

impl Verifier<'_> {
    fn region(&mut self, region: &Region, may_bail: bool) -> Result<(), String> {
        self.define(&region.params)?;
        for (position, inst) in region.insts.iter().enumerate() {
            self.check_uses(&inst.args)?;
            let is_launched = matches!(self.function.linkage, Linkage::Launched { .. });
            let is_in_place = match inst.op {
                Op::Bail => may_bail,
                Op::Return => position + 1 == region.insts.len(),
                Op::ThreadIndex | Op::BlockIndex(_) | Op::SharedMemory | Op::Barrier => is_launched,
                Op::WarpShuffle { .. } | Op::Vote | Op::AtomicMax => is_launched,
                Op::Stack(_) | Op::Static | Op::Stream | Op::Fence | Op::Prefetch => !is_launched,
                Op::Call(_) | Op::Cpuid(..) | Op::SavedState | Op::AuxiliaryValue => !is_launched,
                Op::ExchangeFloatMode | Op::AtomicLoad | Op::AtomicSwap => !is_launched,
                _ => true,
            };
            if !is_in_place {
                return Err(format!("`{}` is out of place", inst.head()));
            }
            if !self.is_well_typed(inst) {
                return Err(format!(
                    "`{}` does not take {}",
                    inst.head(),
                    super::print::list(types(&inst.args))
                ));
            }
            for (side, inner) in inst.regions.iter().enumerate() {
                self.region(inner, inst.op == Op::Guarded && side == 0)?;
            }
            self.define(&inst.results)?;
        }
        self.check_uses(&region.yields)?;
        let defined = region
            .params
            .iter()
            .chain(region.insts.iter().flat_map(|inst| &inst.results));
        defined
            .filter_map(|operand| operand.variable())
            .for_each(|variable| self.in_scope[variable] = None);
        Ok(())
    }

    fn define(&mut self, operands: &[Operand]) -> Result<(), String> {
        for operand in operands {
            match operand
                .variable()
                .and_then(|variable| self.in_scope.get_mut(variable))
            {
                Some(slot @ None) => *slot = Some(operand.ty),
                _ => return Err(format!("{operand} cannot be defined here")),
            }
        }
        Ok(())
    }

    fn check_uses(&self, operands: &[Operand]) -> Result<(), String> {
        let is_known = |operand: &&Operand| match operand.variable() {
            Some(variable) => self.in_scope.get(variable) == Some(&Some(operand.ty)),
            None => matches!(operand.ty.scalar, Scalar::Int(_)),
        };
        match operands.iter().find(|operand| !is_known(operand)) {
            Some(unknown) => Err(format!(
                "there is no {unknown} of type {} where it is used",
                unknown.ty
            )),
            None => Ok(()),
        }
    }

    fn is_well_typed(&self, inst: &Inst) -> bool {
        let args = types(&inst.args);
        let results = types(&inst.results);
        let has_shape = |region: &Region, params: &[Type], yields: &[Type]| {
            types(&region.params) == params && types(&region.yields) == yields
        };
        match (&inst.op, &args[..], &inst.regions[..]) {
            (Op::For(_), [start, end, step, state @ ..], [body]) => {
                let is_counted = matches!(*start, I32 | I64) && start == end && start == step;
                is_counted && results == state && has_shape(body, &args[2..], state)
            }
            (Op::While, &[state], [body]) => {
                results == args && has_shape(body, &args, &[BOOL, state])
            }
            (Op::If, [BOOL], sides @ [_, _]) | (Op::Guarded, [], sides @ [_, _]) => {
                sides.iter().all(|side| has_shape(side, &[], &results))
            }
            (Op::Return, _, []) => results.is_empty() && args == types(&self.function.body.yields),
            (Op::Call(_), _, []) => results.len() <= 1,
            (op, _, []) => match results[..] {
                [] => takes(op, &args),
                [result] => gives(op, &args, result),
                _ => false,
            },
            _ => false,
        }
    }
}

fn types(operands: &[Operand]) -> Vec<Type> {
    operands.iter().map(|operand| operand.ty).collect()
}

fn is_integer(ty: Type) -> bool {
    matches!(ty.scalar, Scalar::Int(_))
}

/// Whether an operation without a result takes these operands.
fn takes(op: &Op, args: &[Type]) -> bool {
    match (op, args) {
        (Op::Store { .. }, [address, _]) => address.is_pointer(),
        (Op::Bail, [_, ..]) => args
            .iter()
            .all(|&mask| is_integer(mask) && (mask.lanes == 1 || mask.bytes().is_multiple_of(16))),
        (Op::Stream, [POINTER, _]) | (Op::Prefetch, [POINTER]) => true,
        (Op::Fence | Op::Barrier, []) | (Op::AtomicMax, [GLOBAL, I64]) => true,
        _ => false,
    }
}

/// Whether an operation takes these operands, and gives this result.
fn gives(op: &Op, args: &[Type], result: Type) -> bool {
    // A scalar operand stands for every lane.
    let fits =
        |arg: Type, lane: Type| arg.scalar == lane.scalar && [1, result.lanes].contains(&arg.lanes);
    match (op, args) {
        (Op::Vector(lanes), []) => is_integer(result) && lanes.len() == result.lanes,
        (Op::Undefined, []) => true,
        (Op::Binary(Binary::Add), &[base, offset]) if base.is_pointer() => {
            result == base && matches!(offset, I32 | I64)
        }
        (Op::Binary(_), &[x, y]) => is_integer(result) && fits(x, result) && fits(y, result),
        (Op::Compare(_), &[x, y]) => {
            result.by(1) == BOOL && is_integer(x) && fits(x, y) && fits(y, x)
        }
        (Op::Select, &[condition, x, y]) => {
            fits(condition, BOOL) && fits(x, result) && fits(y, result)
        }
        (Op::Resize { .. }, &[x]) => is_integer(x) && is_integer(result) && x.lanes == result.lanes,
        (Op::Bitcast, &[x]) if x.is_pointer() || result.is_pointer() => x == I64 || result == I64,
        (Op::Bitcast, &[x]) => x.bits() * x.lanes == result.bits() * result.lanes,
        (Op::LeadingZeros, &[x]) => is_integer(x) && x == result,
        (Op::Lane(op), [_, ..]) => {
            let lanes: Option<Vec<lane::Type>> = args.iter().map(|&arg| lane_type(arg)).collect();
            let expected = lanes.and_then(|lanes| op.result_type(&lanes));
            args.iter().all(|&arg| fits(arg, arg))
                && expected.is_some()
                && expected == lane_type(result)
        }
        (Op::Splat, &[x]) => x == result.by(1),
        (Op::FromLanes, _) => {
            args.len() == result.lanes && args.iter().all(|&arg| arg == result.by(1))
        }
        (Op::Shuffle(positions), &[x, y]) => {
            let is_inside = positions.iter().all(|&position| position < 2 * x.lanes);
            x == y && x.lanes > 1 && is_inside && result == x.by(positions.len())
        }
        (Op::NarrowBlocks { .. }, &[x, y]) => {
            x == y && result == Type::int(x.bits() / 2).by(2 * x.lanes)
        }
        (Op::LookUpBlocks, &[table, indices]) => {
            result.by(1) == I8 && table == result && indices == result
        }
        (Op::JoinPairs(bits), &[x]) => {
            *bits < x.bits() && result == Type::int(2 * x.bits()).by(x.lanes / 2)
        }
        (Op::ReduceMax, &[x]) => is_integer(x) && x.lanes > 1 && result == x.by(1),
        (Op::Load { .. }, [address]) => address.is_pointer(),
        (Op::Stack(_) | Op::Static, []) => result == POINTER,
        (Op::Array(..), []) => result == ARRAY,
        (Op::SharedMemory, []) => result == SHARED,
        (Op::AtomicLoad, [POINTER]) | (Op::AtomicSwap, [POINTER, I64]) => result == I64,
        (Op::Cpuid(..) | Op::SavedState, [])
        | (Op::AuxiliaryValue | Op::ExchangeFloatMode, [I64]) => result == I64,
        (Op::ThreadIndex | Op::BlockIndex(0..3), []) | (Op::WarpShuffle { .. }, [I32, I32]) => {
            result == I32
        }
        (Op::Vote, [BOOL]) => result == BOOL,
        _ => false,
    }
}

fn lane_type(ty: Type) -> Option<lane::Type> {
    match ty.by(1) {
        I8 => Some(lane::Type::I8),
        I16 => Some(lane::Type::I16),
        I32 => Some(lane::Type::I32),
        _ => None,
    }
}
