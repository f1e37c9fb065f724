//! The functions on one element, one summary or one tile. Each takes just what its results follow
//! from.

use narrowcast_ir::internal::lane::{FloatOp, Fold, Op, Program};
use narrowcast_ir::internal::{Level, Port, Scope, Store, Value as Lane};
use narrowcast_ir::{Dtype, Part, Tile};

use super::{Field, Head, Item, Kind, Purpose, Record, Routine, Source, Values};
use super::{routine, scalar_lanes};
use crate::Result;
use crate::loops::{Builder, I32, Type, Value};
use crate::schedule::inlined::Summary;
use crate::schedule::lanes::{Lanes, fold_keys};
use crate::schedule::stage::{find_reduction, needed, reductions};

/// The part of a program that a piece runs.
struct Work<'a> {
    program: &'a Program,
    /// The name and the type of the program's input.
    input: (&'a str, Dtype),
    roots: Vec<Lane>,
    /// The values that the piece's first parameters hold.
    given: &'a [Lane],
}

/// The three numbers that random bits follow from.
pub(super) fn position() -> [Item; 3] {
    [
        ("seed", Scope::Tensor),
        ("row", Scope::Element),
        ("column", Scope::Element),
    ]
    .map(|(name, scope)| Item::Value(Field::number(name, scope)))
}

impl Source {
    /// All pieces that the recipe allows, but `decode`. If it keeps an order, those are the ones
    /// that a block needs beside it.
    pub(super) fn quantizing_pieces(&self) -> Result<Vec<Routine>> {
        let inlined = &self.quantize;
        let takes_any_order = !self.keeps_order();
        let is_open =
            |scope| takes_any_order || scope == Scope::Tensor && !self.needs_whole_tensor();
        let mut pieces = self.row_sums()?;
        pieces.extend(
            inlined
                .prepare
                .as_ref()
                .map(|program| self.prepare(program))
                .transpose()?,
        );
        pieces.extend(
            inlined
                .rotate
                .as_ref()
                .map(|program| self.rotate(program))
                .transpose()?,
        );
        let has_pieces =
            |own: &&Summary| is_open(own.scope) || self.goes_by_rows(own.is_ordered, own.scope);
        for summary in inlined.summaries.iter().filter(has_pieces) {
            pieces.extend(self.summarizers(summary)?);
        }

        let tile = self.definition().tiling.effective(Scope::Tile);
        let mut scopes =
            Vec::from_iter(inlined.cast.stores.iter().map(|store| self.scope_of(store)));
        scopes.retain(|&scope| scope < tile || scope == tile && !takes_any_order);
        scopes.sort();
        scopes.dedup();
        for scope in scopes.into_iter().filter(|&scope| is_open(scope)) {
            pieces.push(self.scales(scope, &[])?);
        }
        if takes_any_order {
            let shared = self.shared_with_elements();
            let has_values = !shared.is_empty() || !self.stores_of(tile).is_empty();
            let scales = has_values.then(|| self.scales(tile, &shared)).transpose()?;
            let values = scales.as_ref().and_then(|own| own.head.result.clone());
            pieces.extend(scales);
            pieces.push(self.encode(values.filter(|_| !shared.is_empty()), &shared)?);
        }
        Ok(pieces)
    }

    fn scope_of(&self, store: &Store) -> Scope {
        self.quantize.spec.signature.scope_of(store.port)
    }

    fn stores_of(&self, scope: Scope) -> Vec<Store> {
        let stores = self.quantize.cast.stores.iter().copied();
        stores
            .filter(|store| self.scope_of(store) == scope)
            .collect()
    }

    fn cast_work<'a>(&'a self, roots: Vec<Lane>, given: &'a [Lane]) -> Work<'a> {
        Work {
            program: &self.quantize.cast,
            input: ("x", self.definition().x_type),
            roots,
            given,
        }
    }

    /// What the functions of a summary start with: its scope, and for a later pass a number.
    fn summary_name(&self, summary: &Summary) -> String {
        let tiling = &self.definition().tiling;
        let mut name = tiling.name(summary.scope).to_owned();
        if let passes @ 1.. = self.quantize.earlier_passes(summary) {
            name += &format!("_{}", passes + 1);
            while tiling.outer.iter().any(|(own, _)| *own == name) {
                name += "x";
            }
        }
        name
    }

    /// How the docs of functions call an instance of a scope.
    fn owner(&self, scope: Scope) -> String {
        let tiling = &self.definition().tiling;
        match tiling.shape(scope) {
            Tile::TENSOR => "the tensor".to_owned(),
            shape => format!("a {} of {shape}", tiling.name(scope)),
        }
    }

    pub(super) fn summary_record(&self, summary: &Summary) -> Record {
        let key = |number: usize| match summary.reductions.len() {
            1 => Field::new("key", Kind::Key, summary.scope),
            _ => Field::new(&format!("key_{number}"), Kind::Key, summary.scope),
        };
        let merging = if summary.is_ordered {
            ""
        } else {
            " Merging takes the greater of each key."
        };
        Record {
            name: format!("{}_summary", self.summary_name(summary)),
            doc: format!(
                "What is known of {} so far.{merging}",
                self.owner(summary.scope)
            ),
            fields: (0..summary.reductions.len()).map(key).collect(),
        }
    }

    /// The summaries that hold these reductions of a program, which may be of another operation.
    pub(super) fn summaries_for(&self, program: &Program, lanes: &[Lane]) -> Vec<&Summary> {
        let is_needed = |summary: &&Summary| {
            lanes
                .iter()
                .any(|&lane| self.key_number(summary, program, lane).is_some())
        };
        self.quantize.summaries.iter().filter(is_needed).collect()
    }

    fn key_number(&self, summary: &Summary, program: &Program, lane: Lane) -> Option<usize> {
        if !matches!(program[lane].op, Op::Reduce(_, scope) if scope == summary.scope) {
            return None;
        }
        let own = &self.quantize.cast;
        let number = find_reduction(own, (program, lane))?;
        let found = reductions(own, summary.scope.level()).nth(number)?;
        summary
            .reductions
            .iter()
            .position(|&reduction| reduction == found)
    }

    /// Gives a program's reductions the keys of a summary.
    pub(super) fn supply_summary<'b>(
        &self,
        (program, lanes): (&Program, &mut Lanes<'b>),
        summary: &Summary,
        keys: &[Value<'b>],
    ) {
        for lane in program.values() {
            if let Some(number) = self.key_number(summary, program, lane) {
                lanes.set(lane, keys[number].signed(program[lane].ty.into()));
            }
        }
    }

    /// Writes a piece. To `head`'s parameters, whose values `finish` gets, it adds those that the
    /// work needs.
    fn piece(
        &self,
        head: Head,
        work: Work,
        finish: impl for<'b> FnOnce(&'b Self, &[Value<'b>], &mut Lanes<'b>) -> Vec<Value<'b>>,
    ) -> Result<Routine> {
        let program = work.program;
        let is_given = |lane| work.given.contains(&lane);
        let mut leaves = needed(program, &work.roots, |lane| {
            is_given(lane) || matches!(program[lane].op, Op::Reduce(..))
        });
        leaves.retain(|&lane| !is_given(lane));
        let port_of = |&lane: &Lane| match program[lane].op {
            Op::Load(port, ..) => Some((port, lane)),
            _ => None,
        };
        let mut loads = Vec::from_iter(leaves.iter().filter_map(port_of));
        loads.sort_by_key(|&(port, _)| rank(port));
        let mut summaries = self.summaries_for(program, &leaves);
        summaries.sort_by_key(|own| std::cmp::Reverse(own.scope));
        let is_random = leaves
            .iter()
            .any(|&lane| matches!(program[lane].op, Op::Coordinate(_)));

        let own = head.params.len();
        let head = head
            .takes(
                loads
                    .iter()
                    .map(|&(port, _)| Item::Value(self.field(port, work.input.0))),
            )
            .takes(
                summaries
                    .iter()
                    .map(|summary| Item::record(&self.summary_record(summary))),
            )
            .takes(position().into_iter().filter(|_| is_random));
        let b = &Builder::default();
        routine(b, head, |given| {
            let mut lanes = scalar_lanes(b, program);
            let mut added = given[own..].iter();
            for (&(port, lane), value) in loads.iter().zip(&mut added) {
                lanes.set(
                    lane,
                    self.narrowed(value[0], self.dtype(port, work.input.1)),
                );
            }
            for (summary, keys) in summaries.iter().zip(&mut added) {
                self.supply_summary((program, &mut lanes), summary, keys);
            }
            if let [seed, row, column] = added.as_slice() {
                lanes.set_seed(seed[0], column[0]);
                lanes.set_position(row[0], column[0]);
            }
            finish(self, &given[..own].concat(), &mut lanes)
        })
    }

    /// A piece's result for these stores, with `x` as the name of the output: a record, unless there
    /// is just one.
    fn result(&self, stores: &[Store], x: &str, (name, doc): (&str, &str)) -> Item {
        match Vec::from_iter(stores.iter().map(|store| self.field(store.port, x))) {
            fields if fields.len() == 1 => Item::Value(fields[0].clone()),
            fields => Item::record(&Record {
                name: name.to_owned(),
                doc: doc.to_owned(),
                fields,
            }),
        }
    }

    /// The values of stores as a piece gives them. `x` is the type of the output.
    fn stored<'b>(&'b self, lanes: &mut Lanes<'b>, stores: &[Store], x: Dtype) -> Vec<Value<'b>> {
        let value = |store: &Store| self.widened(lanes.get(store.value), self.dtype(store.port, x));
        stores.iter().map(value).collect()
    }

    fn prepare(&self, program: &Program) -> Result<Routine> {
        let stores = &program.stores;
        let head = Head::new(
            "prepare",
            Purpose::Prepare,
            "The work before the cast: the `x` of an element.",
        );
        let record = (
            "prepared",
            "An element's `x`, and the recipe's outputs for it.",
        );
        let work = Work {
            program,
            input: ("input", self.definition().input),
            roots: values_of(stores),
            given: &[],
        };
        self.piece(
            head.gives(self.result(stores, "x", record)),
            work,
            |source, _, lanes| source.stored(lanes, stores, source.definition().x_type),
        )
    }

    fn summarizers(&self, summary: &Summary) -> Result<[Routine; 3]> {
        let program = &self.quantize.cast;
        let record = self.summary_record(summary);
        let name = self.summary_name(summary);
        let head = |verb: &str, purpose: fn(Scope) -> Purpose, doc: &str| {
            Head::new(format!("{name}_{verb}"), purpose(summary.scope), doc)
                .gives(Item::record(&record))
        };
        let named = |name: &str| Item::Record {
            name: name.to_owned(),
            record: record.clone(),
        };
        let b = &Builder::default();

        let start = routine(
            b,
            head("start", Purpose::Start, "The summary of nothing."),
            |_| {
                let least = |&lane: &Lane| b.value(I32, -1 << (program[lane].ty.bits() - 1));
                summary.reductions.iter().map(least).collect()
            },
        )?;

        let keys = Vec::from_iter(summary.reductions.iter().map(|&lane| program[lane].args[0]));
        let member = if keys.iter().any(|&key| program[key].level == Level::Element) {
            "an element"
        } else {
            "a tile"
        };
        let order = if summary.is_ordered {
            "row by row"
        } else {
            "in any order"
        };
        let doc = format!("Takes {member} into a summary, {order}. Taking it twice does no harm.");
        let add = head("add", Purpose::Add, &doc).takes([named("summary")]);
        let add = self.piece(
            add,
            self.cast_work(keys.clone(), &[]),
            |_, so_far, lanes| {
                let keys = Vec::from_iter(keys.iter().map(|&key| lanes.get(key).signed(I32)));
                merged(program, summary, [so_far, &keys])
            },
        )?;

        let order = if summary.is_ordered {
            " Those of `a` come first."
        } else {
            ""
        };
        let merge = head(
            "merge",
            Purpose::Merge,
            &format!("The summary of the elements of two summaries.{order}"),
        );
        let merge = routine(b, merge.takes([named("a"), named("b")]), |given| {
            merged(program, summary, [given[0], given[1]])
        })?;
        Ok([start, add, merge])
    }

    /// The values of tiles and of the tensor that the elements' work starts from.
    fn shared_with_elements(&self) -> Vec<Lane> {
        let program = &self.quantize.cast;
        // What follows from the seed alone stays with `encode`, which takes that.
        let mut follows_tensor = Vec::new();
        for inst in program.values().map(|lane| &program[lane]) {
            let is_leaf = matches!(inst.op, Op::Load(..) | Op::Reduce(..));
            follows_tensor.push(is_leaf || inst.args.iter().any(|arg| follows_tensor[arg.index()]));
        }
        let is_shared =
            |lane: Lane| program[lane].level < Level::Element && follows_tensor[lane.index()];
        let mut shared = needed(
            program,
            &values_of(&self.stores_of(Scope::Element)),
            is_shared,
        );
        shared.retain(|&lane| is_shared(lane));
        shared
    }

    fn scales(&self, scope: Scope, shared: &[Lane]) -> Result<Routine> {
        let program = &self.quantize.cast;
        let stores = self.stores_of(scope);
        let name = self.definition().tiling.name(scope);
        let private = |(number, &lane): (usize, &Lane)| {
            let kind = match program[lane].op {
                Op::Float(FloatOp::Eq | FloatOp::Ne | FloatOp::Lt | FloatOp::Le) => {
                    Kind::Unsigned(I32)
                }
                Op::Float(_) | Op::FloatUnary(_) | Op::MulAdd | Op::FromFormat(_) => Kind::Float,
                _ => Kind::Unsigned(Type::from(program[lane].ty)),
            };
            Field::new(&format!("shared_{number}"), kind, scope)
        };
        let public = stores.iter().map(|store| self.field(store.port, ""));
        let for_encode = if shared.is_empty() {
            ""
        } else {
            " Only `encode` reads the shared values."
        };
        let record = Record {
            name: format!("{name}_values"),
            doc: format!("What {} stores.{for_encode}", self.owner(scope)),
            fields: public
                .chain(shared.iter().enumerate().map(private))
                .collect(),
        };
        let doc = format!(
            "The values of {}. Summaries must have taken in all of their elements.",
            self.owner(scope)
        );
        let head = Head::new(format!("{name}_scales"), Purpose::Scales(scope), doc);
        let work = self.cast_work([&values_of(&stores), shared].concat(), &[]);
        self.piece(
            head.gives(Item::record(&record)),
            work,
            |source, _, lanes| {
                let mut values = source.stored(lanes, &stores, Dtype::F32);
                values.extend(shared.iter().map(|&lane| lanes.get(lane)));
                values
            },
        )
    }

    fn encode(&self, values: Option<Item>, shared: &[Lane]) -> Result<Routine> {
        let stores = self.stores_of(Scope::Element);
        let doc = if self.values == Values::Scalars {
            "An element's code, in the low bits."
        } else {
            "The elements' codes, each in the low bits of its own integer."
        };
        let head = Head::new("encode", Purpose::Encode, doc)
            .takes(values)
            .gives(self.result(&stores, "", ("encoded", "What an element stores.")));
        self.piece(
            head,
            self.cast_work(values_of(&stores), shared),
            |source, values, lanes| {
                for (&lane, &value) in shared.iter().rev().zip(values.iter().rev()) {
                    lanes.set(lane, value);
                }
                source.stored(lanes, &stores, Dtype::F32)
            },
        )
    }

    pub(super) fn decode(&self) -> Result<Routine> {
        let program = &self.dequantize.cast;
        let output = self.dequantize.spec.signature.output;
        let doc = format!("The {output} value that a code stands for.");
        let head = Head::new("decode", Purpose::Decode, doc);
        let work = Work {
            program,
            input: ("", output),
            roots: values_of(&program.stores),
            given: &[],
        };
        let result = Item::Value(self.field(Port::Output, "value"));
        self.piece(head.gives(result), work, |source, _, lanes| {
            source.stored(lanes, &program.stores, output)
        })
    }
}

fn merged<'b>(
    program: &Program,
    summary: &Summary,
    [earlier, later]: [&[Value<'b>]; 2],
) -> Vec<Value<'b>> {
    let merged = |(number, &lane): (usize, &Lane)| {
        let is_ordered = matches!(program[lane].op, Op::Reduce(Fold::FirstMax, _));
        fold_keys(is_ordered, earlier[number], later[number])
    };
    summary.reductions.iter().enumerate().map(merged).collect()
}

fn values_of(stores: &[Store]) -> Vec<Lane> {
    stores.iter().map(|store| store.value).collect()
}

/// Orders parameters: elements and their codes first, and the recipe's own names last.
pub(crate) fn rank(port: Port) -> (usize, usize) {
    const PARTS: [Part; 5] = [
        Part::Codes,
        Part::Residuals,
        Part::Scales,
        Part::ZeroPoints,
        Part::GlobalScale,
    ];
    match port {
        Port::Input | Port::Output => (0, 0),
        Port::Part(part) => (
            1,
            PARTS
                .iter()
                .position(|&own| own == part)
                .unwrap_or(part as usize),
        ),
        _ => (2, port.index()),
    }
}
