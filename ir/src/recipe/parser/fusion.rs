//! Parses the fields that add work to a cast: inputs, outputs, a search and rotations.

use super::Parser;
use crate::recipe::ast::{Array, Item};
use crate::recipe::diagnostic::{Fault, Span};
use crate::rotation::Rotation;

impl Parser<'_> {
    /// What follows `input` or `output`.
    pub(super) fn array(&mut self, is_output: bool) -> Result<(Item, Span), Fault> {
        let usage = |fault: Fault| {
            fault.help(if is_output {
                "write `output observed per tensor = tensor.amax`, or `output sum: f32 per element = ...`"
            } else {
                "write `input up per element`, or with a type `input smoothing: f32 per column`"
            })
        };
        let name = self
            .new_name()
            .map_err(|fault| if self.at(":") { usage(fault) } else { fault })?;
        let format = if self.eat(":") {
            Some(self.format_ref()?)
        } else {
            None
        };
        self.expect("per").map_err(usage)?;
        let per = self.named("`element`, `column`, `tile` or `tensor`")?;
        let array = Array {
            name: name.text.to_owned(),
            format,
            per,
        };
        let item = if is_output {
            self.expect("=").map_err(usage)?;
            Item::Output(array, self.expression()?)
        } else if self.at("=") {
            return Err(
                Fault::new(&self.peek().span, "an input has no value in the recipe")
                    .help("each call gives it; a constant with a default is a `param`"),
            );
        } else {
            Item::Input(array)
        };
        self.names.defined.insert(name.text);
        Ok((item, name.span))
    }

    pub(super) fn search(&mut self) -> Result<(Item, Span), Fault> {
        let usage = |fault: Fault| {
            fault.help("write `search divisor = [6, 4]`, and use that name in `scale`")
        };
        let name = self
            .new_name()
            .map_err(|fault| if self.at(":") { usage(fault) } else { fault })?;
        self.expect("=")
            .and_then(|()| self.expect("["))
            .map_err(usage)?;
        let candidates = self.list("]", Self::expression)?;
        let weight = if self.eat("weighted") {
            self.expect("by")
                .map_err(|fault| fault.help("write `weighted by importance`"))?;
            Some(self.expression()?)
        } else {
            None
        };
        self.names.defined.insert(name.text);
        Ok((
            Item::Search(name.text.to_owned(), candidates, weight),
            name.span,
        ))
    }

    pub(super) fn rotation(&mut self) -> Result<Rotation, Fault> {
        let usage = |fault: Fault| {
            fault.help(
                "write `hadamard(32)`, or a sign for each element: `hadamard(+++-+------+-+--)`",
            )
        };
        self.expect("hadamard")
            .and_then(|()| self.expect("("))
            .map_err(usage)?;
        let start = self.peek().span.start;
        let mut signs = Vec::new();
        while self.at("+") || self.at("-") {
            signs.push(self.at("-"));
            self.position += 1;
            self.eat(",");
        }
        let size = if signs.is_empty() {
            self.integer("a size or signs").map_err(usage)?.0
        } else {
            Some(signs.len())
        };
        let span = self.span_from(start);
        self.expect(")").map_err(usage)?;
        let Some(size) = size.filter(|size| Rotation::SIZES.contains(size)) else {
            let found = if signs.is_empty() {
                String::new()
            } else {
                format!(", but these are {} signs", signs.len())
            };
            return Err(Fault::new(
                &span,
                format!("a rotation takes 16, 32, 64 or 128 elements{found}"),
            ));
        };
        Ok(Rotation {
            size,
            negated: signs
                .iter()
                .rev()
                .fold(0, |bits, &negates| bits << 1 | u128::from(negates)),
        })
    }
}
