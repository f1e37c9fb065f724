//! A recipe's lane programs for code inside someone else's kernel: embedded runs, and source code.

use narrowcast_ir::Outputs;
use narrowcast_ir::internal::lane::{Fold, Op, Program};
use narrowcast_ir::internal::{
    Axis, Definition, Extreme, LoopKind, Node, Reduction, Scope, Step, Target, Value as Lane,
};

use crate::spec::Spec;
use crate::{Error, Packing, Result};

/// The steps of one operation, in order. Each passes its `Output` to the next as `Input`.
#[derive(Clone, Debug)]
pub(crate) struct Inlined {
    pub spec: Spec,
    /// The terms of each sum over a row.
    pub row_terms: Vec<Program>,
    pub prepare: Option<Program>,
    pub rotate: Option<Program>,
    /// [`Step::Inline`].
    pub cast: Program,
    /// The steps that take a rotation out of the values.
    pub unrotate: Vec<Program>,
    /// Each comes after those that it follows from.
    pub summaries: Vec<Summary>,
}

/// Reductions of one scope that one pass over its members finds together.
#[derive(Clone, Debug)]
pub(crate) struct Summary {
    pub scope: Scope,
    /// How many reductions lie between the elements and these at most.
    pub depth: usize,
    pub reductions: Vec<Lane>,
    /// Whether the order of the members matters.
    pub is_ordered: bool,
    /// Whether a term follows from a loop or a sum.
    pub follows_loops: bool,
}

impl Inlined {
    /// `finish` is the last pass over each program.
    pub fn new(spec: &Spec, target: &Target, finish: impl Fn(Program) -> Program) -> Result<Self> {
        refuse_layouts(spec)?;
        spec.check()?;
        let steps = spec.signature.steps();
        let program = |step| Ok(finish(spec.stages(step, target)?.legalized));
        let programs = |is_wanted: fn(&Step) -> bool| -> Result<Vec<Program>> {
            steps
                .iter()
                .copied()
                .filter(is_wanted)
                .map(program)
                .collect()
        };
        let cast = program(Step::Inline)?;
        Ok(Self {
            spec: spec.clone(),
            row_terms: programs(|step| matches!(step, Step::RowTerm(_)))?,
            prepare: programs(|&step| step == Step::Prepare)?.pop(),
            rotate: programs(|&step| step == Step::Rotate(Axis::Rows))?.pop(),
            unrotate: programs(|step| matches!(step, Step::Unrotate | Step::Narrow))?,
            summaries: summaries(&cast),
            cast,
        })
    }

    pub fn definition(&self) -> &Definition {
        self.spec.signature.definition()
    }

    /// How many summaries of the same scope come before this one.
    pub fn earlier_passes(&self, summary: &Summary) -> usize {
        let earlier = self
            .summaries
            .iter()
            .take_while(|own| own.reductions != summary.reductions);
        earlier.filter(|own| own.scope == summary.scope).count()
    }
}

/// What in a recipe's text takes members in order, in one scope or in any, as words for a refusal.
pub(crate) fn ordered_work(definition: &Definition, scope: Option<Scope>) -> &'static str {
    let effective = |scope| definition.tiling.effective(scope);
    let is_there = |own| scope.is_none_or(|scope| effective(own) == effective(scope));
    let loops = definition.loops.iter().enumerate();
    let mut loops = loops
        .filter(|(_, own)| is_there(own.scope))
        .map(|(number, own)| {
            let mut watches = definition.watches.iter();
            match own.kind {
                _ if watches.any(|watch| watch.is_search && watch.of_loop == number) => {
                    "has a `search`"
                }
                LoopKind::Repeat(_) => "has a `repeat`",
                _ => "has a `sweep`",
            }
        });
    let reduction = |node: &Node| match *node {
        Node::Reduce(_, own, _) if !is_there(own) => None,
        Node::Reduce(Reduction::Sum(_), ..) => Some("takes a sum"),
        Node::Reduce(Reduction::Count, ..) => Some("takes a `count`"),
        Node::Reduce(Reduction::Extreme(Extreme::Peak), ..) => Some("takes a `peak`"),
        _ => None,
    };
    let found = loops
        .next()
        .or_else(|| definition.nodes.iter().find_map(reduction));
    found.unwrap_or("takes elements in order")
}

/// Refuses the options that say where things lie in a whole tensor's arrays.
fn refuse_layouts(spec: &Spec) -> Result<()> {
    let cause = if spec.signature.outputs != Outputs::Rows {
        "has no column output: give it the elements of a column as a row"
    } else if spec.has_scale_layout() {
        "has no scale layout: store each scale where your layout wants it"
    } else if spec.packing == Packing::Ggml {
        "does not store ggml's blocks: put each part where your block has it"
    } else if spec.is_grouped {
        "has no groups: treat each group as a tensor"
    } else {
        return Ok(());
    };
    Err(Error::Choice(format!("code inside your kernel {cause}")))
}

fn summaries(program: &Program) -> Vec<Summary> {
    let mut summaries: Vec<Summary> = Vec::new();
    let mut depths: Vec<usize> = Vec::new();
    let mut after_loops: Vec<bool> = Vec::new();
    for lane in program.values() {
        let inst = &program[lane];
        let args = inst.args.iter().map(|arg| arg.index());
        let depth = args.clone().map(|arg| depths[arg]).max().unwrap_or(0);
        let follows_loops =
            matches!(inst.op, Op::Variable(..)) || args.clone().any(|arg| after_loops[arg]);
        depths.push(depth + usize::from(matches!(inst.op, Op::Reduce(..))));
        after_loops.push(follows_loops);
        let Op::Reduce(fold, scope) = inst.op else {
            continue;
        };
        let found = summaries.iter().position(|own| {
            (own.scope, own.depth, own.follows_loops) == (scope, depth, follows_loops)
        });
        let number = found.unwrap_or_else(|| {
            summaries.push(Summary {
                scope,
                depth,
                reductions: Vec::new(),
                is_ordered: false,
                follows_loops,
            });
            summaries.len() - 1
        });
        let summary = &mut summaries[number];
        summary.reductions.push(lane);
        summary.is_ordered |= fold != Fold::Max;
    }
    summaries.sort_by_key(|own| (own.depth, own.follows_loops, own.scope));
    summaries
}
