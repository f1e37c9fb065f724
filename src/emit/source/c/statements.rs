//! The body of a C function: its arrays, its control flow and its result.

use narrowcast_ir::internal::lane::{self, FloatOp};
use rustc_hash::{FxHashMap, FxHashSet};

use super::syntax::{C, type_name};
use crate::Result;
use crate::emit::source::printer::{Form, Printer, Term};
use crate::loops::{
    ARRAY, BOOL, Binary, F32, Function, I8, Inst, LoopHint, Op, Operand, Region, list,
};
use crate::schedule::source::{Head, Item};

/// A GPU unrolls loops of up to this many rounds.
const MOST_UNROLLED: i64 = 64;

/// A place in an array.
#[derive(Clone)]
struct Entry {
    array: String,
    form: Form,
    /// The terms of the index.
    index: Vec<String>,
}

pub(super) struct Body {
    p: Printer<C>,
    entries: FxHashMap<Option<usize>, Entry>,
    /// How often each variable is read.
    uses: Vec<usize>,
    /// The variables that are best kept as floats.
    floats: FxHashSet<Option<usize>>,
    /// The arrays that are read. Compilers warn of any other.
    read_arrays: FxHashSet<Option<usize>>,
}

impl Body {
    pub fn new(syntax: C, function: &Function) -> Self {
        let mut uses = vec![0; function.variables];
        let mut count = |operand: Operand| {
            operand
                .variable()
                .into_iter()
                .for_each(|number| uses[number] += 1)
        };
        function
            .body
            .insts
            .iter()
            .for_each(|inst| inst.each_operand(&mut count));
        function.body.yields.iter().copied().for_each(count);
        let mut floats = FxHashSet::default();
        find_floats(&function.body, &mut floats);
        Self {
            p: Printer::new(syntax, function),
            entries: FxHashMap::default(),
            uses,
            floats,
            read_arrays: arrays_read(function),
        }
    }

    pub fn of_routine(mut self, head: &Head, function: &Function) -> Result<String> {
        let mut params = function.body.params.iter();
        for item in &head.params {
            let mut is_used = false;
            for (field, &param) in item.fields().iter().zip(&mut params) {
                is_used |= self.uses_of(param) > 0;
                let form = Form::of(&field.kind);
                match item {
                    Item::Value(_) => self.p.bind(param, Term::Named(form, field.name.clone())),
                    Item::Array { .. } => self.add_array(param, field.name.clone(), form),
                    Item::Record { name, .. } => self
                        .p
                        .bind(param, Term::Named(form, format!("{name}.{}", field.name))),
                }
            }
            if !is_used {
                self.p.line(format_args!("(void){};", item.name()));
            }
        }
        self.insts(&function.body.insts)?;
        let fields = head.result.iter().flat_map(Item::fields);
        let results = fields.zip(&function.body.yields);
        let results =
            list(results.map(|(field, &result)| self.p.text(result, Form::of(&field.kind))));
        match &head.result {
            Some(Item::Record { record, .. }) => {
                let ty = format!("{}{}", self.p.syntax.prefix, record.name);
                self.p
                    .line(format_args!("const {ty} result = {{{results}}};"));
                self.p.line("return result;");
            }
            Some(_) => self.p.line(format_args!("return {results};")),
            None => {}
        }
        Ok(self.p.text)
    }

    fn uses_of(&self, operand: Operand) -> usize {
        operand.variable().map_or(0, |number| self.uses[number])
    }

    fn add_array(&mut self, variable: Operand, array: String, form: Form) {
        let index = Vec::new();
        self.entries
            .insert(variable.variable(), Entry { array, form, index });
    }

    /// An array's entry as C writes it, and the form of what it holds.
    fn entry(&self, address: Operand) -> (String, Form) {
        let Entry { array, form, index } = &self.entries[&address.variable()];
        let index = if index.is_empty() {
            "0".to_owned()
        } else {
            index.join(" + ")
        };
        (format!("{array}[{index}]"), *form)
    }

    fn unsigned(&self, operand: Operand) -> String {
        self.p.text(operand, Form::Unsigned)
    }

    /// Prints instructions. Those that only the slow side of a guard needs go under its condition.
    fn insts(&mut self, insts: &[Inst]) -> Result<()> {
        let is_guard = |inst: &Inst| inst.op == Op::Lane(lane::Op::Guard);
        let mut guard_of: Vec<Option<usize>> = vec![None; insts.len()];
        for (position, guard) in insts.iter().enumerate().filter(|(_, inst)| is_guard(inst)) {
            let mut cold_uses = FxHashMap::from_iter([(guard.args[2].variable(), 1)]);
            for (earlier, inst) in insts[..position].iter().enumerate().rev() {
                let is_movable =
                    inst.op.is_pure() && !is_guard(inst) && !matches!(inst.op, Op::Load { .. });
                if is_movable
                    && cold_uses.get(&inst.results[0].variable())
                        == Some(&self.uses_of(inst.results[0]))
                {
                    guard_of[earlier] = Some(position);
                    inst.args
                        .iter()
                        .for_each(|arg| *cold_uses.entry(arg.variable()).or_default() += 1);
                }
            }
        }
        for (position, inst) in insts.iter().enumerate() {
            if is_guard(inst) {
                let cold = insts
                    .iter()
                    .zip(&guard_of)
                    .filter(|(_, own)| **own == Some(position));
                self.guard(inst, cold.map(|(inst, _)| inst))?;
            } else if guard_of[position].is_none() {
                self.inst(inst)?;
            }
        }
        Ok(())
    }

    fn guard<'a>(&mut self, guard: &Inst, mut cold: impl Iterator<Item = &'a Inst>) -> Result<()> {
        let result = self.variables(&guard.results, &guard.args[1..2], &guard.args[1..2]);
        let condition = self.p.text(guard.args[0], Form::Truth);
        self.block(
            &format!("if {} {{ // Rare values", parenthesized(&condition)),
            |body| {
                cold.try_for_each(|inst| body.inst(inst))?;
                body.assign(&result, &guard.args[2..]);
                Ok(())
            },
        )
    }

    fn inst(&mut self, inst: &Inst) -> Result<()> {
        let is_in_array = inst.args.first().is_some_and(|address| address.ty == ARRAY);
        match (&inst.op, &inst.args[..], &inst.results[..]) {
            (&Op::Array(ty, entries), [], &[array]) => {
                let name = self.p.fresh_name('a');
                let form = if ty == F32 {
                    Form::Float
                } else {
                    Form::Unsigned
                };
                self.p.line(format_args!(
                    "{} {name}[{entries}] = {{0}};",
                    type_name(form, ty)
                ));
                if !self.read_arrays.contains(&array.variable()) {
                    self.p.line(format_args!("(void){name};"));
                }
                self.add_array(array, name, form);
            }
            (Op::Binary(Binary::Add), &[base, offset], &[address]) if is_in_array => {
                let mut entry = self.entries[&base.variable()].clone();
                entry.index.push(self.unsigned(offset));
                self.entries.insert(address.variable(), entry);
            }
            (Op::Load { .. }, &[address], &[result]) => {
                let (value, form) = match result.ty {
                    _ if is_in_array => self.entry(address),
                    I8 => (
                        format!("load_byte({})", self.unsigned(address)),
                        Form::Unsigned,
                    ),
                    _ => (
                        format!("load_word({})", self.unsigned(address)),
                        Form::Unsigned,
                    ),
                };
                let term = self.p.define(form, result.ty, &value);
                self.p.bind(result, term);
            }
            (Op::Store { .. }, &[address, value], _) if is_in_array => {
                let (entry, form) = self.entry(address);
                self.p
                    .line(format!("{entry} = {};", self.p.text(value, form)));
            }
            (Op::Store { .. }, &[address, word], _) => {
                self.p.line(format!(
                    "store_word({}, {});",
                    self.unsigned(address),
                    self.unsigned(word)
                ));
            }
            (Op::Call(name), args, results) => {
                let argument = |&arg: &Operand| match self.entries.get(&arg.variable()) {
                    Some(entry) => entry.array.clone(),
                    None => self.unsigned(arg),
                };
                let call = format!(
                    "{}{name}({})",
                    self.p.syntax.prefix,
                    list(args.iter().map(argument))
                );
                match *results {
                    [result] => {
                        let term = self.p.define(Form::Unsigned, result.ty, &call);
                        self.p.bind(result, term);
                    }
                    _ => self.p.line(format_args!("{call};")),
                }
            }
            (Op::LeadingZeros, &[x], &[result]) => {
                let zeros = self.p.fresh_name('v');
                self.p
                    .line(format_args!("uint64_t {zeros} = {};", x.ty.bits()));
                self.p.line(format!(
                    "for (uint64_t rest = {}; rest != 0; rest >>= 1) {zeros}--;",
                    self.unsigned(x)
                ));
                self.p.bind(result, Term::Named(Form::Unsigned, zeros));
            }
            (Op::Return, &[result], _) => self.p.line(format!("return {};", self.unsigned(result))),
            (Op::If, &[condition], _) => self.branch(condition, inst)?,
            (&Op::For(hint), &[start, end, step, ref state @ ..], _) => {
                self.repeat(hint, [start, end, step], state, inst)?
            }
            _ => self.p.pure(inst)?,
        }
        Ok(())
    }

    fn block(&mut self, head: &str, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.p.line(head);
        self.p.indent += 1;
        write(self)?;
        self.p.indent -= 1;
        self.p.line("}");
        Ok(())
    }

    /// Declares a variable for each result, which takes a form that suits `samples`. `starts` may be
    /// empty.
    fn variables(
        &mut self,
        results: &[Operand],
        samples: &[Operand],
        starts: &[Operand],
    ) -> Vec<(Form, String)> {
        let declare = |(position, (&result, sample)): (usize, (&Operand, &Operand))| {
            let form = match result.ty {
                BOOL => Form::Truth,
                _ if self.floats.contains(&sample.variable()) => Form::Float,
                _ => Form::Unsigned,
            };
            let name = self.p.fresh_name('v');
            let start = starts.get(position).map_or(String::new(), |&start| {
                format!(" = {}", self.p.text(start, form))
            });
            self.p.line(format_args!(
                "{} {name}{start};",
                type_name(form, result.ty)
            ));
            self.p.bind(result, Term::Named(form, name.clone()));
            (form, name)
        };
        results
            .iter()
            .zip(samples)
            .enumerate()
            .map(declare)
            .collect()
    }

    /// Gives all variables their values at once.
    fn assign(&mut self, variables: &[(Form, String)], values: &[Operand]) {
        let mut texts = Vec::new();
        for (position, ((form, _), &value)) in variables.iter().zip(values).enumerate() {
            let mut text = self.p.text(value, *form);
            let mut words = text.split(|letter: char| !letter.is_ascii_alphanumeric());
            if words.any(|word| {
                variables[..position]
                    .iter()
                    .any(|(_, earlier)| earlier == word)
            }) && let Term::Named(_, copy) = self.p.define(*form, value.ty, &text)
            {
                text = copy;
            }
            texts.push(text);
        }
        for ((_, name), text) in variables
            .iter()
            .zip(texts)
            .filter(|((_, name), text)| name != text)
        {
            self.p.line(format_args!("{name} = {text};"));
        }
    }

    fn region(&mut self, region: &Region, variables: &[(Form, String)]) -> Result<()> {
        self.insts(&region.insts)?;
        self.assign(variables, &region.yields);
        Ok(())
    }

    fn branch(&mut self, condition: Operand, inst: &Inst) -> Result<()> {
        let [if_true, if_false] = [&inst.regions[0], &inst.regions[1]];
        let results = self.variables(&inst.results, &if_true.yields, &[]);
        let condition = parenthesized(&self.p.text(condition, Form::Truth));
        self.block(&format!("if {condition} {{"), |body| {
            body.region(if_true, &results)?;
            if if_false.insts.is_empty() && results.is_empty() {
                return Ok(());
            }
            body.p.indent -= 1;
            body.p.line("} else {");
            body.p.indent += 1;
            body.region(if_false, &results)
        })
    }

    fn repeat(
        &mut self,
        hint: LoopHint,
        bounds: [Operand; 3],
        state: &[Operand],
        inst: &Inst,
    ) -> Result<()> {
        let region = &inst.regions[0];
        let params = &region.params[1..];
        let changing =
            Vec::from_iter((0..state.len()).filter(|&at| params[at] != region.yields[at]));
        let those = |all: &[Operand]| Vec::from_iter(changing.iter().map(|&at| all[at]));
        let nexts = those(&region.yields);
        let variables = self.variables(&those(&inst.results), &nexts, &those(state));
        for (at, &param) in params.iter().enumerate() {
            let value = if changing.contains(&at) {
                inst.results[at]
            } else {
                state[at]
            };
            self.p.bind(param, self.p.term(value));
        }
        let index = region.params[0];
        let name = self.p.fresh_name('i');
        self.p
            .bind(index, Term::Named(Form::Unsigned, name.clone()));
        // The index is signed, which matters only if a bound may be negative.
        let constants = bounds.map(Operand::constant);
        let form = if let [Some(0..), Some(0..), _] = constants {
            Form::Unsigned
        } else {
            Form::Signed
        };
        let condition = format!(
            "{} < {}",
            self.p.text(index, form),
            self.p.text(bounds[1], form)
        );
        if let [Some(start), Some(end), Some(step)] = constants
            && hint != LoopHint::Rolled
            && (end - start) / step <= MOST_UNROLLED
            && !self.p.syntax.prefix.is_empty()
        {
            self.p.line("NARROWCAST_UNROLL");
        }
        let [start, _, step] = bounds.map(|bound| self.unsigned(bound));
        let ty = type_name(Form::Unsigned, index.ty);
        let head = format!("for ({ty} {name} = {start}; {condition}; {name} += {step}) {{");
        self.block(&head, |body| {
            body.insts(&region.insts)?;
            body.assign(&variables, &nexts);
            Ok(())
        })
    }
}

/// Clang warns of a comparison in two pairs of parentheses.
fn parenthesized(condition: &str) -> String {
    if condition.starts_with('(') {
        condition.to_owned()
    } else {
        format!("({condition})")
    }
}

fn arrays_read(function: &Function) -> FxHashSet<Option<usize>> {
    let definitions = function.definitions();
    let base = |address: &Operand| definitions[address.variable()?]?.args.first().copied();
    let mut arrays = FxHashSet::default();
    function.body.walk(&mut |inst| {
        if let (Op::Load { .. }, &[address @ Operand { ty: ARRAY, .. }]) =
            (&inst.op, &inst.args[..])
        {
            arrays.extend(std::iter::successors(Some(address), base).map(Operand::variable));
        }
    });
    arrays
}

fn find_floats(region: &Region, floats: &mut FxHashSet<Option<usize>>) {
    use FloatOp::{Eq, Le, Lt, Ne};
    for inst in &region.insts {
        inst.regions
            .iter()
            .for_each(|inner| find_floats(inner, floats));
        for (position, result) in inst.results.iter().enumerate() {
            let is_float = |operand: &Operand| floats.contains(&operand.variable());
            let is_float = match &inst.op {
                Op::Lane(lane::Op::Float(op)) => !matches!(op, Eq | Ne | Lt | Le),
                Op::Lane(lane::Op::FloatUnary(_) | lane::Op::MulAdd) => true,
                Op::Lane(lane::Op::Select | lane::Op::Guard) => inst.args.iter().any(is_float),
                _ => inst
                    .regions
                    .iter()
                    .any(|inner| is_float(&inner.yields[position])),
            };
            floats.extend(is_float.then_some(result.variable()));
        }
    }
}
