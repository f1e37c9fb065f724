//! Checks a program of either level.
//!
//! The verifier checks that operands come before their users, that types and levels are those the
//! operations give, that reductions take members and guards give elements, and that each port gets
//! one store, of a value that changes no more often than the store runs. It cannot check that a
//! guard's condition implies its fast operand's precondition: the differential tests do that.

use super::{Dialect, Program, Value};
use crate::math::Level;

/// A broken invariant, which is a bug in the pass that made the program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid kernel IR at {value}: {problem}")]
pub struct VerifyError {
    value: Value,
    problem: &'static str,
}

pub fn verify<Op: Dialect>(program: &Program<Op>) -> Result<(), VerifyError> {
    let require = |holds: bool, value, problem| {
        if holds {
            Ok(())
        } else {
            Err(VerifyError { value, problem })
        }
    };
    for value in program.values() {
        let inst = &program[value];
        require(
            inst.args.iter().all(|&arg| arg < value),
            value,
            "an operand is not defined before its use",
        )?;
        let (ty, level) = program.infer(&inst.op, &inst.args);
        require(
            ty == Some(inst.ty),
            value,
            "the types do not fit the operation",
        )?;
        require(
            level == inst.level,
            value,
            "the level does not follow from the operands",
        )?;
        let reduces = inst.op.is_reduction();
        let takes_members = inst.args.iter().all(|&arg| program[arg].level >= level);
        let gives_less = matches!(level, Level::Tensor | Level::Tile);
        require(
            !reduces || (takes_members && gives_less),
            value,
            "a reduction must take the members of a tile or tensor to it",
        )?;
        require(
            !inst.op.is_guard() || level == Level::Element,
            value,
            "a guard must give elements",
        )?;
    }
    for (position, store) in program.stores.iter().enumerate() {
        let value = store.value;
        require(
            value.index() < program.values().len(),
            value,
            "a stored value is not defined",
        )?;
        require(
            Op::is_storable(program[value].ty),
            value,
            "only codes can be stored",
        )?;
        require(
            program[value].level <= store.level,
            value,
            "the value changes more often than it is stored",
        )?;
        let is_first = program.stores[..position]
            .iter()
            .all(|earlier| earlier.port != store.port);
        require(is_first, value, "a port is stored twice")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::tile::{self, Op, Type};
    use crate::kernel::{Axis, Signature, Step, lower};
    use crate::math::Extreme;
    use crate::scope::Scope;
    use crate::{Dtype, Operation, Recipe};

    fn problem_after(damage: impl FnOnce(&mut tile::Program, Value)) -> &'static str {
        let recipe = Recipe::preset("mxfp8").unwrap();
        let mut program = lower(
            &Signature::new(&recipe, Operation::Quantize, Dtype::F32),
            Step::Main(Axis::Rows),
        );
        assert_eq!(verify(&program), Ok(()));
        let amax = program
            .values()
            .find(|&value| matches!(program[value].op, Op::Reduce(..)))
            .unwrap();
        damage(&mut program, amax);
        verify(&program).unwrap_err().problem
    }

    #[test]
    fn finds_broken_instructions() {
        assert!(
            problem_after(|p, amax| p.insts[amax.index()].args[0] = amax)
                .contains("before its use")
        );
        assert!(problem_after(|p, amax| p.insts[amax.index()].ty = Type::Bool).contains("types"));
        assert!(
            problem_after(|p, amax| p.insts[amax.index()].level = Level::Tensor).contains("level")
        );
        assert!(
            problem_after(|p, amax| {
                let of_tensor = p.push(Op::Reduce(Extreme::Max, Scope::Tensor), &[amax]);
                p.push(Op::Reduce(Extreme::Max, Scope::Tile), &[of_tensor]);
            })
            .contains("reduction")
        );
        let guard_a_scale = |p: &mut tile::Program, amax| {
            let condition = p.push(Op::SignBit, &[amax]);
            p.push(Op::Guard, &[condition, amax, amax]);
        };
        assert!(problem_after(guard_a_scale).contains("guard"));
    }

    #[test]
    fn finds_broken_stores() {
        assert!(problem_after(|p, _| p.stores[0].value = Value(9999)).contains("not defined"));
        assert!(problem_after(|p, amax| p.stores[0].value = amax).contains("only codes"));
        assert!(problem_after(|p, _| p.stores[0].value = p.stores[1].value).contains("more often"));
        assert!(problem_after(|p, _| p.stores.push(p.stores[0])).contains("twice"));
    }
}
