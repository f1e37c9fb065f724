//! Writes C that takes a tensor through a header's functions. It knows them only by their
//! declarations, and gives each parameter what its name says.

use std::fmt::Write;

use narrowcast::{Dtype, Extent, Format, Operation, Part, Recipe, Tile};
use regex_lite::Regex;

use crate::sample::{Array, Content};

struct Function {
    result: String,
    name: String,
    /// Their types and names.
    params: Vec<(String, String)>,
}

pub struct Header<'a> {
    prefix: &'a str,
    text: &'a str,
    functions: Vec<Function>,
}

impl<'a> Header<'a> {
    pub fn parse(prefix: &'a str, text: &'a str) -> Self {
        let declaration = Regex::new(&format!(
            r"NARROWCAST_FUNCTION (\w+) {prefix}_(\w+)\((.*)\) \{{"
        ))
        .unwrap();
        let param = |text: &str| {
            let (ty, name) = text.split_at(text.rfind([' ', '*'])? + 1);
            Some((ty.to_owned(), name.to_owned()))
        };
        let functions = declaration.captures_iter(text).map(|found| Function {
            result: found[1].to_owned(),
            name: found[2].to_owned(),
            params: found[3].split(", ").filter_map(param).collect(),
        });
        Self {
            prefix,
            text,
            functions: functions.collect(),
        }
    }

    fn find(&self, name: &str) -> Option<&Function> {
        self.functions.iter().find(|function| function.name == name)
    }

    pub fn has_pieces(&self) -> bool {
        self.find("encode").is_some()
    }

    /// The shape that the comments of blocks give.
    pub fn block(&self) -> Tile {
        let found = Regex::new(r"a block of \[(.*), (.*)\] elements")
            .unwrap()
            .captures(self.text)
            .unwrap();
        let side = |group: usize| found[group].parse().map_or(Extent::Whole, Extent::Fixed);
        Tile::new(side(1), side(2))
    }

    /// The names of a struct's members, or none for another type.
    fn members(&self, ty: &str) -> Vec<&'a str> {
        let before = self
            .text
            .split_once(&format!("}} {ty};"))
            .map_or("", |own| own.0);
        let lines = before
            .lines()
            .rev()
            .take_while(|line| !line.starts_with("typedef"));
        lines
            .filter_map(|line| line.split([' ', ';']).nth(5))
            .collect()
    }
}

/// A function `void NAME(void **raw, float **wide, const uint64_t *position)`. For each array, `raw`
/// has its bytes, and `wide` its values as floats if it is no part. Pieces write to the latter.
pub struct Caller<'a> {
    pub header: &'a Header<'a>,
    pub recipe: &'a Recipe,
    pub arrays: &'a [Array],
    pub shape: [usize; 2],
}

impl Caller<'_> {
    fn index(&self, tile: Tile) -> String {
        let [down, across] = [0, 1].map(|axis| tile.sides()[axis].size(self.shape[axis]));
        format!(
            "r / {down} * {} + c / {across}",
            self.shape[1].div_ceil(across)
        )
    }

    fn tile_named(&self, summary: &str) -> Tile {
        let scope = summary.split('_').next().unwrap();
        let outer = self
            .recipe
            .outer_tiles()
            .find(|own| own.0 == scope)
            .map(|own| own.1);
        outer.unwrap_or(if scope == "tile" {
            self.recipe.tile()
        } else {
            Tile::TENSOR
        })
    }

    fn array(&self, name: &str) -> Option<(usize, &Array)> {
        self.arrays
            .iter()
            .enumerate()
            .find(|(_, array)| match array.content {
                Content::Values(_) => array.name == name || array.is_written && name == "value",
                Content::Extra(_) => {
                    name == format!(
                        "{}_{}",
                        if array.is_written { "out" } else { "in" },
                        array.name
                    )
                }
                Content::Part(part) if Part::FIELDS.contains(&part) => {
                    name == format!("field_{}", array.name)
                }
                Content::Part(_) => array.name.trim_end_matches('s') == name.trim_end_matches('s'),
            })
    }

    /// The entry of the array with this name for the element at `r` and `c`.
    fn entry(&self, name: &str) -> Option<String> {
        let (number, array) = self.array(name)?;
        let index = self.index(array.covers);
        Some(match array.content {
            Content::Part(part)
                if array.bits == 32
                    && self
                        .recipe
                        .parts(Dtype::F32)
                        .any(|own| own == (part, &Format::F32)) =>
            {
                format!("((float *)raw[{number}])[{index}]")
            }
            Content::Part(_) => format!("((uint{}_t *)raw[{number}])[{index}]", array.bits),
            _ => format!("wide[{number}][{index}]"),
        })
    }

    fn argument(&self, (ty, name): &(String, String)) -> String {
        let [rows, columns] = self.shape;
        match (name.as_str(), self.array(name)) {
            (_, Some((number, array))) if ty.ends_with('*') => {
                let height = array.covers.rows.size(rows);
                format!(
                    "({ty})((char *)raw[{number}] + r / {height} * {})",
                    array.row_bytes(columns)
                )
            }
            (_, Some(_)) => self.entry(name).unwrap(),
            ("x", _) => format!("x[r * {columns} + c]"),
            ("rows", _) => rows.to_string(),
            ("columns" | "row_length", _) => columns.to_string(),
            ("seed", _) => "position[0]".into(),
            ("row", _) => "position[1] + r".into(),
            ("column", _) => "position[2] + c".into(),
            _ if name.starts_with("row_sum_") => {
                format!("{}{name}[r]", if ty.ends_with('*') { "&" } else { "" })
            }
            _ if name.ends_with("_summary") => {
                format!("{name}[{}]", self.index(self.tile_named(name)))
            }
            _ => name.clone(),
        }
    }

    fn call(&self, function: &Function) -> String {
        let args = Vec::from_iter(function.params.iter().map(|param| self.argument(param)));
        format!(
            "{}_{}({})",
            self.header.prefix,
            function.name,
            args.join(", ")
        )
    }

    /// Calls a piece, and stores what the arrays have of its results. `single` names a plain result.
    fn keep(&self, function: &Function, variable: &str, single: &str) -> String {
        let members = self.header.members(&function.result);
        let results = match members[..] {
            [] => vec![(single, variable.to_owned())],
            _ => members
                .iter()
                .map(|&member| (member, format!("{variable}.{member}")))
                .collect(),
        };
        let place = |name| {
            if name == "x" {
                Some(self.argument(&(String::new(), "x".into())))
            } else {
                self.entry(name)
            }
        };
        let stores = results
            .iter()
            .filter_map(|(name, value)| Some(format!("{} = {value}; ", place(name)?)));
        format!(
            "{} {variable} = {}; (void){variable}; {}",
            function.result,
            self.call(function),
            String::from_iter(stores)
        )
    }

    fn each(&self, [down, across]: [usize; 2], body: &str) -> String {
        let [rows, columns] = self.shape;
        format!(
            "for (r = 0; r < {rows}; r += {down}) for (c = 0; c < {columns}; c += {across}) {{ {body} }}\n"
        )
    }

    /// All that comes before a tile's scales.
    fn summaries(&self) -> String {
        let Header {
            prefix, functions, ..
        } = self.header;
        let [rows, columns] = self.shape;
        let mut text = format!("static float x[{}]; (void)x;\n", rows * columns);
        for function in functions {
            if let Some(number) = function.name.strip_prefix("sum_row_") {
                _ = writeln!(text, "float row_sum_{number}[{rows}];");
                text += &self.each(
                    [1, columns],
                    &format!("row_sum_{number}[r] = {};", self.call(function)),
                );
            }
        }
        text += &self.each(
            [1, 1],
            &match self.header.find("prepare") {
                Some(prepare) => self.keep(prepare, "prepared", "x"),
                None => format!("x[r * {columns} + c] = {};", self.entry("input").unwrap()),
            },
        );
        if let Some(run) = self.recipe.definition(Dtype::F32).rotations[0].map(|own| own.size) {
            text += &self.each(
                [1, run],
                &format!("if (c + {run} <= {columns}) {prefix}_rotate(&x[r * {columns} + c]);"),
            );
        }
        for add in functions
            .iter()
            .filter(|function| function.name.ends_with("_add"))
        {
            let scope = add.name.trim_end_matches("_add");
            let own = self.argument(&(String::new(), format!("{scope}_summary")));
            _ = writeln!(
                text,
                "static {} {scope}_summary[{}];",
                add.result,
                rows * columns
            );
            text += &self.each([1, 1], &format!("{own} = {prefix}_{scope}_start();"));
            // Every third element gets a summary of its own, as if another thread had it.
            let body = format!(
                "{} summary = c % 3 ? {own} : {prefix}_{scope}_start(); summary = {}; \
                 {own} = c % 3 ? summary : {prefix}_{scope}_merge({own}, summary);",
                add.result,
                self.call(add)
            );
            text += &self.each([1, 1], &body);
        }
        text
    }

    fn function(&self, name: &str, operation: Operation, body: &str) -> String {
        let summaries = if operation == Operation::Dequantize {
            String::new()
        } else {
            self.summaries()
        };
        format!(
            "void {name}(void **raw, float **wide, const uint64_t *position) {{\n\
             uint64_t r, c; (void)raw; (void)wide; (void)position;\n{summaries}{body}}}\n"
        )
    }

    /// The tensor must be a stack of blocks.
    pub fn by_blocks(&self, name: &str, operation: Operation) -> String {
        let block = self.header.block();
        let function = self
            .header
            .find(&format!("{}_block", operation.name().replace('-', "_")))
            .unwrap();
        let sides = [0, 1].map(|axis| block.sides()[axis].size(self.shape[axis]));
        let mut body = self.each(sides, &format!("{};", self.call(function)));
        if let Some(scales) = self.header.find("tensor_scales")
            && operation != Operation::Dequantize
            && block != Tile::TENSOR
        {
            body += &self.each(self.shape, &self.keep(scales, "tensor_values", ""));
        }
        self.function(name, operation, &body)
    }

    /// Codes must be unpacked.
    pub fn by_pieces(&self, name: &str, operation: Operation) -> String {
        let piece = |function: &Function| match (function.name.as_str(), operation) {
            ("decode", Operation::Dequantize) => Some(self.keep(function, "value", "value")),
            ("encode", Operation::Quantize) => Some(self.keep(function, "encoded", "code")),
            (name, Operation::Quantize) => Some(self.keep(
                function,
                &format!("{}_values", name.strip_suffix("_scales")?),
                "",
            )),
            _ => None,
        };
        let body: String = self.header.functions.iter().filter_map(piece).collect();
        self.function(name, operation, &self.each([1, 1], &body))
    }
}
