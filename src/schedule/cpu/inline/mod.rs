//! The work on one run of elements, as a fragment for a function that someone else is building.
//!
//! A short vector is filled up by starting over, which changes no reduction and fails no new guard.

mod frame;
mod operands;
mod writer;

use narrowcast_ir::internal::lane::{Program, Tier};
use narrowcast_ir::internal::{LoopKind, LoopSet, Port, Registers, Scope, Store, Target, Tiling};
use narrowcast_ir::{Dtype, Extent, Operation};

pub(crate) use self::operands::{Goal, Role, RunOperands};
use self::writer::RunWriter;
use super::reducer::Reducer;
use crate::loops::{BLOCK, Builder, F32, Function, I8, I64, Linkage, Scalar, Type, Value};
use crate::schedule::inlined::{Inlined, Summary, ordered_work};
use crate::schedule::stage::rounds;
use crate::spec::Spec;
use crate::{Chip, Error, Result};

/// The most elements in a run.
pub(crate) const MAX_LENGTH: usize = 256;
/// A run is padded to a multiple of this many lanes, which fills a vector of bytes.
const MIN_LANES: usize = 16;
/// The most operations on vectors that a run has once its sweeps are written out.
const MAX_OPERATIONS: usize = 1 << 16;

/// How a fragment takes its operands and gives its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Convention {
    /// Values and summaries fill whole 16-byte registers, and parts are addresses.
    Registers,
    /// Everything is a value of just its own size, and no memory is touched.
    #[cfg_attr(not(feature = "embed-mlir"), allow(dead_code, reason = "it is MLIR's"))]
    Values,
}

/// A function to be inlined, and the caller's values for its parameters.
pub(crate) struct Fragment<V> {
    pub function: Function,
    pub args: Vec<V>,
    /// The role of each parameter.
    #[cfg_attr(
        not(feature = "embed-mlir"),
        allow(dead_code, reason = "only MLIR's side reads it")
    )]
    pub roles: Vec<Role>,
    /// The role of each result.
    pub results: Vec<Role>,
}

#[derive(Clone, Debug)]
pub(crate) struct Inline {
    steps: Inlined,
    convention: Convention,
    /// The GPU whose thread takes a run, if one does.
    pub chip: Option<Chip>,
    tiers: Vec<Tier>,
    /// For each of the cast's values, the loops whose rounds change it.
    rounds: Vec<LoopSet>,
    /// The largest scope that a run cannot take a part of, and why.
    undivided: Option<(Scope, &'static str)>,
}

impl Inline {
    pub fn new(spec: &Spec, convention: Convention, chip: Option<Chip>) -> Result<Self> {
        let on_a_cpu = Target {
            registers: Registers::VectorsWithoutTables,
            ..Target::default()
        };
        let mut steps = Inlined::new(spec, &chip.map_or(on_a_cpu, Chip::target), |program| {
            program
        })?;
        for program in steps.prepare.iter_mut().chain(&mut steps.unrotate) {
            *program = program.without_guards();
        }
        if steps.cast.loops.len() > LoopSet::BITS as usize {
            return Err(Error::TooComplex(format!(
                "it has more than {} loops and sums",
                LoopSet::BITS
            )));
        }
        let inline = Self {
            tiers: steps.cast.tiers(),
            rounds: rounds(&steps.cast).0,
            undivided: undivided(&steps),
            steps,
            convention,
            chip,
        };
        inline.check_reach()?;
        Ok(inline)
    }

    /// Refuses a recipe that needs more elements at once than a run has.
    fn check_reach(&self) -> Result<()> {
        let name = self.spec().signature.recipe.name();
        let refusal = |cause: String| {
            Err(Error::Choice(format!(
                "`{name}` {cause}, and a run has at most {MAX_LENGTH} elements of one row: embed a whole kernel"
            )))
        };
        if !self.steps.row_terms.is_empty() {
            return refusal("sums whole rows".into());
        }
        if let Some((scope, cause)) = self.undivided
            && self.width(scope).is_none_or(|width| width > MAX_LENGTH)
        {
            return refusal(format!("{cause} over {}", self.describe(scope)));
        }
        let loops = self.program().loops.iter().enumerate();
        let copies = |rounds: &LoopSet| {
            let around = loops
                .clone()
                .filter(|(number, _)| rounds >> number & 1 == 1);
            around.fold(1_usize, |copies, (_, own)| match own.kind {
                LoopKind::Sweep(members) => {
                    let members = self
                        .tiling()
                        .shape(own.scope)
                        .in_units_of(self.tiling().shape(members));
                    copies.saturating_mul(members.columns.size(1))
                }
                _ => copies,
            })
        };
        if self
            .rounds
            .iter()
            .map(copies)
            .fold(0, usize::saturating_add)
            > MAX_OPERATIONS
        {
            return Err(Error::Choice(format!(
                "the sweeps of `{name}` expand to more than {MAX_OPERATIONS} operations in a run: embed a whole kernel"
            )));
        }
        Ok(())
    }

    pub fn spec(&self) -> &Spec {
        &self.steps.spec
    }

    pub fn operation(&self) -> Operation {
        self.spec().signature.operation
    }

    fn program(&self) -> &Program {
        &self.steps.cast
    }

    fn tiling(&self) -> &Tiling {
        &self.steps.definition().tiling
    }

    /// An instance of a scope, in words.
    pub fn describe(&self, scope: Scope) -> String {
        match scope {
            Scope::Outer(number) if number.0 >= self.tiling().outer.len() => {
                "an outer tile that the recipe lacks".into()
            }
            Scope::Tile | Scope::Outer(_) => format!(
                "a {} of {}",
                self.tiling().name(scope),
                self.tiling().shape(scope)
            ),
            _ => "the tensor".into(),
        }
    }

    /// The elements of a scope, if it is one row high and bounded.
    fn width(&self, scope: Scope) -> Option<usize> {
        let shape = self.tiling().shape(scope);
        shape
            .columns
            .fixed()
            .filter(|_| shape.rows == Extent::Fixed(1))
    }

    /// How many instances of a scope a run of this length lies in. If several, they are whole.
    fn count(&self, scope: Scope, length: usize) -> usize {
        self.tiling().shape(scope).columns.count(length)
    }

    fn summary(&self, scope: Scope) -> Option<&Summary> {
        let is_divided = self
            .undivided
            .is_none_or(|(undivided, _)| scope < undivided);
        self.steps
            .summaries
            .iter()
            .find(|own| own.scope == scope && is_divided)
    }

    pub fn reduces(&self, scope: Scope) -> bool {
        self.summary(scope).is_some()
    }

    /// Whether a role has an entry for each element.
    #[cfg_attr(
        not(feature = "embed-mlir"),
        allow(dead_code, reason = "only MLIR's side reads it")
    )]
    pub fn is_per_element(&self, role: Role) -> bool {
        matches!(role, Role::Port(port) if self.scope_of(port) == Scope::Element)
    }

    fn scope_of(&self, port: Port) -> Scope {
        self.spec().signature.scope_of(port)
    }

    /// The types of a run's operands or results in one role.
    pub fn types(&self, role: Role, length: usize) -> Vec<Type> {
        let signature = &self.spec().signature;
        match role {
            Role::Port(Port::Part(_)) if self.convention == Convention::Registers => vec![I64],
            Role::Port(port @ Port::Part(_)) => vec![self.part_type(port, length)],
            Role::Port(port) => {
                let dtype = match port {
                    Port::Extra(number) => signature.extras()[number].dtype,
                    Port::Output => signature.output,
                    _ => signature.input,
                };
                vec![self.wide_type(dtype, self.count(self.scope_of(port), length))]
            }
            Role::Summary(scope) => self
                .summarizers(&Builder::default(), scope)
                .iter()
                .map(|own| own.ty)
                .collect(),
            Role::Position => vec![I64; 3],
        }
    }

    /// The summary of no elements.
    pub fn empty_summary<V: Copy>(&self, scope: Scope) -> Result<Fragment<V>> {
        self.fragment(0, &[], |inline, b, _| {
            let neutral = inline
                .summarizers(b, scope)
                .into_iter()
                .map(Reducer::neutral);
            neutral
                .map(|partial| (Role::Summary(scope), partial))
                .collect()
        })
    }

    /// The summary of the elements in `so_far`, and then the run's.
    pub fn summarize<V: Copy>(
        &self,
        scope: Scope,
        run: &RunOperands<V>,
        so_far: &[V],
    ) -> Result<Fragment<V>> {
        let mut operands = self.operands(Goal::Summary(scope), run)?;
        operands.push((Role::Summary(scope), so_far));
        self.on_run(run.length, &operands, |writer| writer.summarize(scope))
    }

    pub fn merge<V: Copy>(&self, scope: Scope, earlier: &[V], later: &[V]) -> Result<Fragment<V>> {
        let role = Role::Summary(scope);
        self.fragment(0, &[(role, earlier), (role, later)], |inline, b, given| {
            let summarizers = inline.summarizers(b, scope).into_iter().enumerate();
            summarizers
                .map(|(at, reducer)| (role, reducer.fold(given[0][at], given[1][at])))
                .collect()
        })
    }

    /// The operation on one run.
    pub fn emit<V: Copy>(&self, run: &RunOperands<V>) -> Result<Fragment<V>> {
        self.on_run(
            run.length,
            &self.operands(Goal::Operation, run)?,
            |writer| writer.operation(),
        )
    }

    pub fn tensor_outputs<V: Copy>(&self, run: &RunOperands<V>) -> Result<Fragment<V>> {
        self.on_run(1, &self.operands(Goal::TensorOutputs, run)?, |writer| {
            writer.tensor_outputs()
        })
    }

    fn on_run<V: Copy>(
        &self,
        length: usize,
        operands: &[(Role, &[V])],
        write: impl for<'b> FnOnce(RunWriter<'b>) -> Vec<(Role, Value<'b>)>,
    ) -> Result<Fragment<V>> {
        self.fragment(length, operands, |inline, b, given| {
            let given = operands
                .iter()
                .zip(given)
                .map(|(&(role, _), values)| (role, values.to_vec()));
            write(RunWriter {
                inline,
                b,
                length,
                given: given.collect(),
            })
        })
    }

    /// Writes a fragment's function. `write` gets the parameters for each of the operands.
    fn fragment<V: Copy>(
        &self,
        length: usize,
        operands: &[(Role, &[V])],
        write: impl for<'b> FnOnce(&'b Self, &'b Builder, &[&[Value<'b>]]) -> Vec<(Role, Value<'b>)>,
    ) -> Result<Fragment<V>> {
        let types = Vec::from_iter(operands.iter().map(|&(role, _)| self.types(role, length)));
        let b = Builder::default();
        let mut results = Vec::new();
        let function = b.function_of_groups("run".into(), Linkage::Local, &types, |given| {
            let values;
            (results, values) = write(self, &b, given).into_iter().unzip();
            values
        })?;
        let roles = operands
            .iter()
            .zip(&types)
            .flat_map(|(&(role, _), own)| vec![role; own.len()]);
        Ok(Fragment {
            function,
            args: operands
                .iter()
                .flat_map(|(_, values)| values.to_vec())
                .collect(),
            roles: roles.collect(),
            results,
        })
    }

    fn wide_type(&self, dtype: Dtype, length: usize) -> Type {
        let ty = match dtype {
            Dtype::Bf16 => Type::of(Scalar::Bf16),
            Dtype::F16 => Type::of(Scalar::F16),
            _ => F32,
        };
        ty.by(if self.convention == Convention::Registers {
            length.next_multiple_of(BLOCK / ty.bytes())
        } else {
            length
        })
    }

    /// A run's share of a part: the packed bytes of its elements, or an integer for each instance
    /// of the part's scope.
    fn part_type(&self, port: Port, length: usize) -> Type {
        let bits = self.spec().entry_bits(port) as usize;
        match self.scope_of(port) {
            Scope::Element => I8.by((length * bits).div_ceil(8)),
            scope => Type::int(bits).by(self.count(scope, length)),
        }
    }

    /// The reductions whose partials make up a summary.
    fn summarizers<'b>(&'b self, b: &'b Builder, scope: Scope) -> Vec<Reducer<'b>> {
        let lanes = if self.convention == Convention::Registers {
            BLOCK
        } else {
            1
        };
        let reductions = self
            .summary(scope)
            .into_iter()
            .flat_map(|own| &own.reductions);
        reductions
            .map(|&own| Reducer::new(b, self.program(), own, BLOCK).at_most(lanes))
            .collect()
    }

    /// The cast's stores: the recipe's outputs for the tensor, or else all others.
    fn stores(&self, are_tensor_outputs: bool) -> impl Iterator<Item = &Store> {
        let is_tensor_output =
            |port| matches!(port, Port::Extra(_)) && self.scope_of(port) == Scope::Tensor;
        self.program()
            .stores
            .iter()
            .filter(move |store| is_tensor_output(store.port) == are_tensor_outputs)
    }
}

fn undivided(steps: &Inlined) -> Option<(Scope, &'static str)> {
    let loops = steps
        .cast
        .loops
        .iter()
        .filter(|own| own.scope < Scope::Element);
    let loops = loops.map(|own| (own.scope, ordered_work(steps.definition(), Some(own.scope))));
    let passes = steps
        .summaries
        .iter()
        .filter(|own| steps.earlier_passes(own) > 0)
        .map(|own| (own.scope, "takes two passes"));
    loops.chain(passes).min()
}
