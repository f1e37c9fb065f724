//! Writes a loop program: functions, constants and control flow. [`Value`] has the rest.

mod scalars;
mod threads;
mod vectors;

use std::cell::{Cell, RefCell};

use super::nodes::{Atom, Function, Inst, Linkage, LoopHint, Op, Operand, Region};
use super::prune::prune;
use super::types::{I64, POINTER, Type};
use super::verify::verify;
use crate::{Error, Result};

#[derive(Default)]
pub(crate) struct Builder {
    /// The instructions of the innermost region that is being written.
    insts: RefCell<Vec<Inst>>,
    variables: Cell<usize>,
    /// The result type of the C function that is being written.
    result: Cell<Option<Type>>,
}

/// An operand of the function that a builder is writing. Operators and methods on it add
/// instructions.
#[derive(Clone, Copy)]
pub(crate) struct Value<'b> {
    pub b: &'b Builder,
    pub ty: Type,
    atom: Atom,
}

impl Value<'_> {
    pub fn operand(self) -> Operand {
        Operand {
            atom: self.atom,
            ty: self.ty,
        }
    }
}

/// A value, or a number that takes the type of the values around it.
pub(crate) trait IntoValue: Copy {
    fn ty(self) -> Option<Type> {
        None
    }

    fn atom(self) -> Atom;
}

impl IntoValue for Value<'_> {
    fn ty(self) -> Option<Type> {
        Some(self.ty)
    }

    fn atom(self) -> Atom {
        self.atom
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl IntoValue for $number {
            fn atom(self) -> Atom {
                Atom::Constant(self as i64)
            }
        }
    )*};
}

numbers!(i32, u32, i64, u64, usize, crate::abi::Status);

fn operands(values: &[Value]) -> Vec<Operand> {
    values.iter().map(|value| value.operand()).collect()
}

impl Builder {
    /// A pruned and verified function. `write` gets the parameters, and gives the results.
    pub fn function<'b>(
        &'b self,
        name: String,
        linkage: Linkage,
        params: &[Type],
        write: impl FnOnce(&[Value<'b>]) -> Vec<Value<'b>>,
    ) -> Result<Function> {
        self.variables.set(0);
        let body = self.region(params, write);
        let mut function = Function {
            name,
            linkage,
            body,
            variables: self.variables(),
        };
        prune(&mut function);
        verify(&function).map_err(|fault| {
            Error::Compile(format!("`{}` is malformed: {fault}", function.name))
        })?;
        Ok(function)
    }

    /// A [`function`](Self::function) whose parameters come in groups.
    pub fn function_of_groups<'b>(
        &'b self,
        name: String,
        linkage: Linkage,
        groups: &[Vec<Type>],
        write: impl FnOnce(&[&[Value<'b>]]) -> Vec<Value<'b>>,
    ) -> Result<Function> {
        self.function(name, linkage, &groups.concat(), |mut params| {
            let given = groups
                .iter()
                .filter_map(|own| params.split_off(..own.len()));
            write(&Vec::from_iter(given))
        })
    }

    /// A C function with one result, which `write` gives unless it [leaves](Self::leave) earlier.
    /// It gets its pointers and `int`s as `i64`s.
    pub fn exported<'b, const N: usize, R: IntoValue>(
        &'b self,
        name: String,
        (params, result): ([Type; N], Type),
        write: impl FnOnce([Value<'b>; N]) -> R,
    ) -> Result<Function> {
        self.result.set(Some(result));
        let widened = |param: Value<'b>| {
            if param.ty.is_pointer() {
                param.cast(I64)
            } else {
                param.signed(I64)
            }
        };
        self.function(name, Linkage::Exported, &params, |params| {
            vec![self.value(
                result,
                write(std::array::from_fn(|position| widened(params[position]))),
            )]
        })
    }

    /// A builder for adding instructions to a function that already has `variables` variables.
    pub fn after(variables: usize) -> Self {
        Self {
            variables: variables.into(),
            ..Self::default()
        }
    }

    pub fn variables(&self) -> usize {
        self.variables.get()
    }

    pub fn adopt(&self, Operand { atom, ty }: Operand) -> Value<'_> {
        Value { b: self, ty, atom }
    }

    /// A number as a constant of this type. A value keeps its own.
    pub fn value(&self, ty: Type, value: impl IntoValue) -> Value<'_> {
        let ty = value.ty().unwrap_or(ty);
        let atom = match value.atom() {
            Atom::Constant(number) => Atom::Constant(ty.wrap(number)),
            variable => variable,
        };
        Value { b: self, ty, atom }
    }

    /// A number as an `i64`.
    pub fn word(&self, value: impl IntoValue) -> Value<'_> {
        self.value(I64, value)
    }

    /// The address of a new stack slot of `bytes` bytes.
    pub fn stack(&self, bytes: usize) -> Value<'_> {
        self.op(Op::Stack(bytes), &[], POINTER)
    }

    /// Adds an instruction with one result.
    pub fn op(&self, op: Op, args: &[Value], ty: Type) -> Value<'_> {
        let result = self.fresh(ty);
        self.push(op, args, Vec::new(), &[result]);
        result
    }

    /// Adds an instruction without a result.
    pub fn effect(&self, op: Op, args: &[Value]) {
        self.push(op, args, Vec::new(), &[]);
    }

    fn push(&self, op: Op, args: &[Value], regions: Vec<Region>, results: &[Value]) {
        self.insts.borrow_mut().push(Inst {
            op,
            args: operands(args),
            regions,
            results: operands(results),
        });
    }

    fn fresh(&self, ty: Type) -> Value<'_> {
        let number = self.variables.replace(self.variables.get() + 1);
        Value {
            b: self,
            ty,
            atom: Atom::Variable(number),
        }
    }

    /// Collects what `write` adds. It gets the region's parameters, and gives what the region
    /// yields.
    pub fn region<'b>(
        &'b self,
        params: &[Type],
        write: impl FnOnce(&[Value<'b>]) -> Vec<Value<'b>>,
    ) -> Region {
        let outer = self.insts.take();
        let params: Vec<Value> = params.iter().map(|&ty| self.fresh(ty)).collect();
        let yields = write(&params);
        Region {
            params: operands(&params),
            insts: self.insts.replace(outer),
            yields: operands(&yields),
        }
    }

    /// Adds an instruction whose results are what its first region yields.
    fn nest(&self, op: Op, args: &[Value], regions: Vec<Region>) -> Vec<Value<'_>> {
        let results: Vec<Value> = regions[0]
            .yields
            .iter()
            .map(|yielded| self.fresh(yielded.ty))
            .collect();
        self.push(op, args, regions, &results);
        results
    }

    /// Runs `body` if the condition is not zero.
    pub fn when(&self, condition: Value, body: impl FnOnce()) {
        if condition.bits_if_constant() != Some(0) {
            self.either(condition, body, || ());
        }
    }

    /// Runs one of two bodies.
    pub fn either(&self, condition: Value, if_true: impl FnOnce(), if_false: impl FnOnce()) {
        let if_true = || {
            if_true();
            Vec::new()
        };
        self.branch(condition, if_true, || {
            if_false();
            Vec::new()
        });
    }

    /// The results of one of two bodies.
    pub fn branch<'b>(
        &'b self,
        condition: Value,
        if_true: impl FnOnce() -> Vec<Value<'b>>,
        if_false: impl FnOnce() -> Vec<Value<'b>>,
    ) -> Vec<Value<'b>> {
        let condition = condition.is_set();
        let regions = vec![
            self.region(&[], |_| if_true()),
            self.region(&[], |_| if_false()),
        ];
        self.nest(Op::If, &[condition], regions)
    }

    /// The results of `fast`, or of `cold` if that [bails](Self::bail).
    pub fn guarded<'b>(
        &'b self,
        fast: impl FnOnce() -> Vec<Value<'b>>,
        cold: impl FnOnce() -> Vec<Value<'b>>,
    ) -> Vec<Value<'b>> {
        let regions = vec![self.region(&[], |_| fast()), self.region(&[], |_| cold())];
        self.nest(Op::Guarded, &[], regions)
    }

    /// Leaves the fast side of a guarded region if any bit of any mask is set.
    pub fn bail(&self, masks: &[Value]) {
        if !masks.is_empty() {
            self.effect(Op::Bail, masks);
        }
    }

    /// Leaves the function with this result if the condition is not zero. A number takes the
    /// function's result type.
    pub fn return_if(&self, condition: Value, result: impl IntoValue) {
        self.when(condition, || self.leave(result));
    }

    /// Returns `result` from the function. Must come last in a [`when`](Self::when) body.
    pub fn leave(&self, result: impl IntoValue) {
        let ty = self.result.get().expect("only a C function returns early");
        self.effect(Op::Return, &[self.value(ty, result)]);
    }

    /// A loop over `(start..end).step_by(step)`. The index has the type of the values among these,
    /// or is an `i64`.
    pub fn range(
        &self,
        start: impl IntoValue,
        end: impl IntoValue,
        step: impl IntoValue,
    ) -> Loop<'_> {
        let ty = start.ty().or(end.ty()).or(step.ty()).unwrap_or(I64);
        Loop {
            bounds: [
                self.value(ty, start),
                self.value(ty, end),
                self.value(ty, step),
            ],
            hint: LoopHint::None,
        }
    }

    /// The first of `start`, `next(start)` and so on that is not skipped.
    pub fn find<'b>(
        &'b self,
        start: Value<'b>,
        is_skipped: impl FnOnce(Value<'b>) -> Value<'b>,
        next: impl FnOnce(Value<'b>) -> Value<'b>,
    ) -> Value<'b> {
        let region = self.region(&[start.ty], |state| {
            vec![is_skipped(state[0]), next(state[0])]
        });
        let result = self.fresh(start.ty);
        self.push(Op::While, &[start], vec![region], &[result]);
        result
    }
}

/// A loop that still needs its body.
#[derive(Clone, Copy)]
#[must_use]
pub(crate) struct Loop<'b> {
    bounds: [Value<'b>; 3],
    hint: LoopHint,
}

impl<'b> Loop<'b> {
    pub fn rolled(self) -> Self {
        Self {
            hint: LoopHint::Rolled,
            ..self
        }
    }

    /// See [`LoopHint::Hot`].
    pub fn hot(self, abreast: usize) -> Self {
        Self {
            hint: LoopHint::Hot { abreast },
            ..self
        }
    }

    /// Writes the loop, carrying `state` between iterations, and returns the final state.
    pub fn fold(
        self,
        state: &[Value<'b>],
        body: impl FnOnce(Value<'b>, &[Value<'b>]) -> Vec<Value<'b>>,
    ) -> Vec<Value<'b>> {
        let start = self.bounds[0];
        let types: Vec<Type> = [start].iter().chain(state).map(|value| value.ty).collect();
        let region = start
            .b
            .region(&types, |params| body(params[0], &params[1..]));
        let is_kept = Vec::from_iter(
            region.params[1..]
                .iter()
                .zip(&region.yields)
                .map(|(before, after)| before == after),
        );
        let results = start.b.nest(
            Op::For(self.hint),
            &[&self.bounds, state].concat(),
            vec![region],
        );
        // What no round changes is still the value that went in.
        (0..state.len())
            .map(|at| if is_kept[at] { state[at] } else { results[at] })
            .collect()
    }

    pub fn each(self, body: impl FnOnce(Value<'b>)) {
        self.fold(&[], |index, _| {
            body(index);
            Vec::new()
        });
    }
}
