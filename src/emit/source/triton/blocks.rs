//! The functions on a block of whole tiles. They only reshape, and call the pieces.
//!
//! Each value is a *grid*, with an entry for each instance of its scope in the block. A piece gets
//! its operands spread to the grid of the finest.

use std::fmt::Write;

use narrowcast_ir::internal::{Port, Scope, Tiling};
use narrowcast_ir::{Extent, Operation, Part};

use super::function;
use crate::loops::list;
use crate::schedule::source::{Field, Head, Item, Purpose, Routine, rank};
use crate::spec::Spec;

/// None, unless the sides of all tiles are powers of two, as those of Triton's blocks are.
pub(super) fn functions(specs: &[Spec], pieces: &[Routine]) -> String {
    let tiling = &specs[0].signature.definition().tiling;
    let tiles = tiling.outer.iter().map(|own| own.1).chain([tiling.tile]);
    if !tiles
        .flat_map(|tile| tile.sides())
        .all(|side| side.size(1).is_power_of_two())
    {
        return String::new();
    }
    let heads = Vec::from_iter(pieces.iter().map(|piece| &piece.head));
    let writer = |spec| Writer {
        spec,
        tiling,
        pieces: &heads,
        params: Vec::new(),
        known: Vec::new(),
        body: String::new(),
    };
    let mut text = String::new();
    for &head in &heads {
        if matches!(head.purpose, Purpose::Add(scope) if tiling.shape(scope).area().is_none()) {
            text += &writer(&specs[0]).summarize(head);
        }
    }
    text.extend(specs.iter().map(|spec| match spec.signature.operation {
        Operation::Quantize => writer(spec).quantize(),
        Operation::Dequantize => writer(spec).dequantize(),
        _ => writer(spec).fake_quantize(),
    }));
    text
}

/// Where a parameter stands, which is where it does in C's blocks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Array((usize, usize)),
    /// With the number of the piece that starts it.
    Summary(usize),
    /// The seed, the row and the column, which pieces take together and in this order.
    Position,
}

struct Writer<'a> {
    spec: &'a Spec,
    tiling: &'a Tiling,
    pieces: &'a [&'a Head],
    params: Vec<(Place, String)>,
    /// The names of the variables so far.
    known: Vec<String>,
    body: String,
}

/// The variable for a field. Only keys need their record's name to tell them apart.
fn variable(item: &Item, field: &Field) -> String {
    if field.name.starts_with("key") {
        super::variable(item, field)
    } else {
        field.name.clone()
    }
}

/// What the names of a summary's pieces start with, from the one that adds.
fn summary_name(add: &Head) -> &str {
    add.name.strip_suffix("_add").unwrap_or(&add.name)
}

/// What a block's function calls an array.
fn array_name(field: &Field) -> String {
    match field.port {
        Some(Port::Part(part)) if !Part::FIELDS.contains(&part) => part.to_string(),
        _ => field.name.clone(),
    }
}

impl<'a> Writer<'a> {
    fn piece(&self, purpose: Purpose) -> Option<&'a Head> {
        self.pieces
            .iter()
            .copied()
            .find(|head| head.purpose == purpose)
    }

    fn line(&mut self, line: impl std::fmt::Display) {
        _ = writeln!(self.body, "    {line}");
    }

    fn grid(&self, scope: Scope) -> String {
        let side = |(length, side): (&str, Extent)| match side {
            Extent::Fixed(1) => length.to_owned(),
            Extent::Fixed(size) => format!("{length} // {size}"),
            _ => "1".to_owned(),
        };
        list(
            ["rows", "columns"]
                .into_iter()
                .zip(self.tiling.shape(scope).sides())
                .map(side),
        )
    }

    /// The bits of a part's codes, if a block packs them. A block's width stays a power of two only
    /// if they divide a byte.
    fn packed_bits(&self, field: &Field) -> Option<u32> {
        Some(self.spec.entry_bits(field.port?)).filter(|bits| [1, 2, 4].contains(bits))
    }

    /// Finds the block's shape from a variable with an entry for each element.
    fn measure(&mut self, elements: &str) {
        self.line(format_args!("rows: tl.constexpr = {elements}.shape[0]"));
        self.line(format_args!("columns: tl.constexpr = {elements}.shape[1]"));
        let [rows, columns] = self.tiling.grain();
        let run = self.spec.signature.definition().rotations[0].map_or(1, |rotation| rotation.size);
        let columns = columns.max(run);
        for (name, side) in [("rows", rows), ("columns", columns)]
            .into_iter()
            .filter(|own| own.1 > 1)
        {
            self.line(format_args!("tl.static_assert({name} % {side} == 0, \"a block must have a multiple of {side} {name}\")"));
        }
    }

    /// Takes the block's elements, and does the work before the cast.
    fn begin(&mut self) {
        let prepare = self.piece(Purpose::Prepare);
        let input = if prepare.is_some() { "input" } else { "x" };
        self.params
            .push((Place::Array(rank(Port::Input)), input.to_owned()));
        self.known.push(input.to_owned());
        self.measure(input);
        if let Some(prepare) = prepare {
            self.call(prepare);
        }
        if self.piece(Purpose::Rotate).is_some() {
            self.line("x = rotate(_spread(x, rows, columns), tl.arange(0, columns))");
        }
    }

    /// Makes the variables of a piece's parameter: from the piece that gives them, or else as a
    /// parameter of this function.
    fn need(&mut self, item: &Item) {
        let first = &item.fields()[0];
        let names = Vec::from_iter(item.fields().iter().map(|field| variable(item, field)));
        if self.known.contains(&names[0]) {
            return;
        }
        let gives_it = |head: &&&Head| {
            let is_it = |result: &Item| {
                result
                    .fields()
                    .iter()
                    .any(|field| variable(result, field) == names[0])
            };
            let is_within_block = match head.purpose {
                Purpose::Add(scope) => self.tiling.shape(scope).area().is_some(),
                Purpose::Scales(_) | Purpose::Encode => {
                    self.spec.signature.operation != Operation::Dequantize
                }
                _ => false,
            };
            is_within_block && head.result.as_ref().is_some_and(is_it)
        };
        if let Some(head) = self.pieces.iter().find(gives_it) {
            return self.call(head);
        }
        let starts_it = |head: &&Head| {
            head.result
                .as_ref()
                .is_some_and(|own| own.name() == item.name())
        };
        let (place, param) = match (first.port, self.pieces.iter().position(starts_it)) {
            (Some(port), _) => (Place::Array(rank(port)), array_name(first)),
            (None, Some(number)) => (Place::Summary(number), item.name().to_owned()),
            (None, None) => (Place::Position, item.name().to_owned()),
        };
        match (param.as_str(), self.packed_bits(first)) {
            ("row", _) => self.line("row = tl.cast(row, tl.int64) + tl.arange(0, rows)[:, None]"),
            ("column", _) => {
                self.line("column = tl.cast(column, tl.int64) + tl.arange(0, columns)[None, :]")
            }
            (_, Some(bits)) => self.line(format_args!("{} = _unpack({param}, {bits})", names[0])),
            _ if names != [param.clone()] => self.line(format_args!("{} = {param}", list(&names))),
            _ => {}
        }
        self.params.push((place, param));
        self.known.extend(names);
    }

    /// Calls a piece, and keeps its results in variables.
    fn call(&mut self, head: &Head) {
        let is_summary = matches!(head.purpose, Purpose::Add(_));
        let params = &head.params[usize::from(is_summary)..];
        params.iter().for_each(|item| self.need(item));
        let result = head.result.as_ref().expect("each piece has a result");
        let fields = params.iter().chain([result]).flat_map(Item::fields);
        let finest = fields
            .map(|field| field.scope)
            .max()
            .unwrap_or(Scope::Tensor);
        let argument = |item: &Item| {
            let field = |field: &Field| match (variable(item, field), field.scope) {
                // A tile's stored values are no operands of `encode`.
                (name, scope)
                    if scope == finest
                        || scope == Scope::Tensor
                        || item.fields().len() > 1 && field.port.is_some() =>
                {
                    name
                }
                (name, _) => format!("_spread({name}, {})", self.grid(finest)),
            };
            match item.fields() {
                [only] => field(only),
                fields => format!("({})", list(fields.iter().map(field))),
            }
        };
        let start = is_summary.then(|| format!("{}_start()", summary_name(head)));
        let args = list(start.into_iter().chain(params.iter().map(argument)));
        let names = Vec::from_iter(result.fields().iter().map(|field| variable(result, field)));
        self.line(format_args!("{} = {}({args})", list(&names), head.name));
        if let Purpose::Add(scope) = head.purpose {
            for name in &names {
                let keys = format!("_spread({name}, {})", self.grid(finest));
                let greatest = match scope {
                    Scope::Tensor => format!("tl.max({keys})"),
                    _ => format!("_greatest({keys}, {})", self.grid(scope)),
                };
                self.line(format_args!("{name} = {greatest}"));
            }
        }
        self.known.extend(names);
    }

    fn finish(
        mut self,
        name: &str,
        doc: &str,
        results: impl IntoIterator<Item = String>,
    ) -> String {
        self.line(format_args!("return {}", list(results)));
        self.params.sort_by_key(|&(place, _)| place);
        let params = Vec::from_iter(self.params.into_iter().map(|(_, name)| name));
        let place = if params.iter().any(|param| param == "row") {
            " `row` and `column` are those of the block's first element."
        } else {
            ""
        };
        function(name, &params, &format!("{doc}{place}"), &self.body)
    }

    fn summarize(mut self, add: &Head) -> String {
        self.begin();
        self.call(add);
        let result = add.result.as_ref().expect("it gives the summary");
        let names = result.fields().iter().map(|field| variable(result, field));
        let scope = summary_name(add);
        let doc = format!(
            "The summary of a block. `{scope}_merge` combines it with those of other blocks."
        );
        self.finish(&format!("{scope}_summarize"), &doc, names)
    }

    /// The fields of the arrays that the operation writes, but for the tensor's, once they are known.
    fn written(&mut self) -> Vec<&'a Field> {
        let results = self.pieces.iter().filter_map(|head| head.result.as_ref());
        let ports = self.spec.ports();
        let is_written = |field: &&Field| {
            let is_own =
                |port| port != Port::Output && ports.contains(&port) && self.spec.writes(port);
            field.scope != Scope::Tensor && field.port.is_some_and(is_own)
        };
        let mut fields = Vec::from_iter(results.flat_map(Item::fields).filter(is_written));
        fields.sort_by_key(|field| field.port.map(rank));
        fields
            .iter()
            .for_each(|&field| self.need(&Item::Value(field.clone())));
        fields
    }

    fn array(&self, field: &Field) -> String {
        let grid = format!("_spread({}, {})", field.name, self.grid(field.scope));
        self.packed_bits(field)
            .map_or(grid.clone(), |bits| format!("_pack({grid}, {bits})"))
    }

    fn quantize(mut self) -> String {
        self.begin();
        let fields = self.written();
        let packing = match self.packed_bits(fields[0]) {
            Some(bits) => format!("{} codes share each byte.", 8 / bits),
            None => "Each code has an entry of its own.".to_owned(),
        };
        let names = list(fields.iter().map(|field| array_name(field)));
        let doc = format!("Quantizes a 2-D block of whole tiles. Returns {names}. {packing}");
        let arrays = Vec::from_iter(fields.iter().map(|field| self.array(field)));
        self.finish("quantize", &doc, arrays)
    }

    fn dequantize(mut self) -> String {
        let decode = self
            .piece(Purpose::Decode)
            .expect("the operation has the piece");
        let codes = self.spec.signature.definition().stored(Part::Codes);
        let code = Field {
            port: Some(Port::Part(Part::Codes)),
            ..Field::number(&codes.name, Scope::Element)
        };
        self.need(&Item::Value(code));
        self.measure(&codes.name);
        self.call(decode);
        let doc = "The values of a 2-D block of whole tiles, from those of its parts that they follow from.";
        self.finish(
            "dequantize",
            doc,
            ["_spread(value, rows, columns)".to_owned()],
        )
    }

    fn fake_quantize(mut self) -> String {
        self.begin();
        self.call(
            self.piece(Purpose::Decode)
                .expect("the operation has the piece"),
        );
        let outputs = self.written();
        let names = list(
            ["values".to_owned()]
                .into_iter()
                .chain(outputs.iter().map(|field| field.name.clone())),
        );
        let doc = format!("Quantizes and dequantizes a 2-D block of whole tiles. Returns {names}.");
        let mut arrays = vec!["_spread(value, rows, columns)".to_owned()];
        arrays.extend(outputs.iter().map(|field| self.array(field)));
        self.finish("fake_quantize", &doc, arrays)
    }
}
