//! Prepares a lane program for source code, which takes one element at a time and calls no library.

use super::builder::SIGN;
use super::rounding::UNIT_MAGIC;
use crate::kernel::Value;
use crate::kernel::lane::{FloatUnary, Fold, Op, Program, Type};
use crate::loops::{Carried, Loop, LoopKind, Variable};
use crate::math::Level;
use crate::scope::Scope;

impl Program {
    /// The same results, with no work that two lanes share and no rounding instructions. Each store
    /// has at most one guard, around all of its work.
    pub fn for_scalars(&self) -> Self {
        let mut program = self.translate(|p, value, args| match self[value].op {
            Op::Guard if p[args[1]].op == Op::Split => args[2],
            Op::FloatUnary(op) if !matches!(op, FloatUnary::Sqrt | FloatUnary::FromInt) => {
                to_integer(p, op, args[0])
            }
            ref op => p.push(op.clone(), args),
        });
        let tiers = program.tiers();
        if let [fast, .., general] = &tiers[..] {
            let is_rare = any_set(&mut program, fast.guard_masks.clone());
            for (fast, general) in fast.stores.iter().zip(&general.stores) {
                let value = program.guard(is_rare, fast.value, general.value);
                let store = program.stores.iter_mut().find(|own| own.port == fast.port);
                store.expect("a tier has the program's stores").value = value;
            }
        }
        program.pruned()
    }

    /// The same results, with a sweep in place of each reduction for which `is_swept` holds.
    pub fn with_sweeps(&self, is_swept: impl Fn(Fold, Scope) -> bool) -> Self {
        let mut sweeps = Vec::new();
        let mut program = self.translate(|p, value, args| match self[value].op {
            Op::Reduce(fold, scope) if is_swept(fold, scope) => {
                let number = self.loops.len() + sweeps.len();
                let (sweep, result) = sweep(p, number, (fold, scope), args[0]);
                sweeps.push(sweep);
                result
            }
            ref op => p.push(op.clone(), args),
        });
        program.loops.extend(sweeps);
        program
    }
}

/// Rounds by a magic number, and then steps back if that went the wrong way.
fn to_integer(p: &mut Program, op: FloatUnary, value: Value) -> Value {
    let magnitude = p.abs(value);
    let sign = p.and(value, SIGN);
    let sum = p.fadd(magnitude, UNIT_MAGIC);
    let rounded = p.fsub(sum, UNIT_MAGIC);
    let has_fraction = p.flt(magnitude, UNIT_MAGIC);
    let rounded = p.select(has_fraction, rounded, magnitude);
    let nearest = p.or(rounded, sign);
    let (from, is_wrong, step) = match op {
        FloatUnary::Trunc => (rounded, p.flt(magnitude, rounded), -1.0),
        FloatUnary::Floor => (nearest, p.flt(value, nearest), -1.0),
        FloatUnary::Ceil => (nearest, p.flt(nearest, value), 1.0),
        _ => return nearest,
    };
    let stepped = p.fadd(from, step);
    let result = p.select(is_wrong, stepped, from);
    p.or(result, sign)
}

/// Whether any guard mask is set. Those of tiles are combined first, so that elements test one.
fn any_set(p: &mut Program, mut masks: Vec<Value>) -> Value {
    masks.sort_by_key(|&mask| p[mask].level);
    let none = p.constant(Type::I32, 0);
    masks.into_iter().fold(none, |any, mask| {
        let is_clear = p.eq(mask, 0);
        let is_set = p.not(is_clear);
        let is_set = p.mask(is_set, Type::I32);
        p.or(any, is_set)
    })
}

/// The loop with this number that folds keys, and its result.
fn sweep(
    p: &mut Program,
    number: usize,
    (fold, scope): (Fold, Scope),
    key: Value,
) -> (Loop<Value>, Value) {
    let members = if p[key].level == Level::Element || scope == Scope::Tile {
        Scope::Element
    } else {
        Scope::Tile
    };
    let so_far = p.push(
        Op::Variable(Variable::Current(number, 0), members.level()),
        &[],
    );
    // A loop's variables have 32 bits.
    let wide = p.left_align(key);
    let next = if fold == Fold::FirstMax {
        let with_either_sign = p.or(so_far, 1);
        let wins = p.sgt(wide, with_either_sign);
        p.select(wins, wide, so_far)
    } else {
        p.smax(so_far, wide)
    };
    let start = p.constant(Type::I32, i32::MIN);
    let last = p.push(Op::Variable(Variable::Last(number, 0), scope.level()), &[]);
    let result = if wide == key {
        last
    } else {
        let high = p.ushr(last, 16);
        p.push(Op::Truncate(Type::I16), &[high])
    };
    let own = Loop {
        kind: LoopKind::Sweep(members),
        scope,
        variables: vec![Carried { scope, start, next }],
    };
    (own, result)
}
