//! Parses tiles, and the fields that are stored for each instance of a scope.

use super::Parser;
use crate::recipe::ast::{Item, ScopeRef, Side};
use crate::recipe::diagnostic::{Fault, Span};
use crate::recipe::lexer::Kind;
use crate::scope::Scope;
use crate::{Extent, Extra, Part, UnknownName};

pub(in crate::recipe) const MAX_EXTENT: usize = 1 << 30;

fn tile_usage(fault: Fault) -> Fault {
    fault.help("a tile is `[rows, columns]`, such as `[1, 32]` or `[1, *]`")
}

impl Parser<'_> {
    /// What follows `tile` if that has a name.
    pub(super) fn outer_tile(&mut self) -> Result<(Item, Span), Fault> {
        let usage = |fault: Fault| {
            fault.help(
                "write `tile: [1, 32]`, or for a larger tile around it `tile block: [1, 256]`",
            )
        };
        let is_format = self.at_format();
        let name = self.new_name()?;
        // `e4m3.max` could be a format's limit or a tile's reduction.
        if name.text == "element" || is_format {
            return Err(Fault::new(
                &name.span,
                format!("`{}` already has a meaning in recipes", name.text),
            )
            .help("choose another name"));
        }
        self.expect(":").map_err(usage)?;
        let sides = self.sides()?;
        self.names.defined.insert(name.text);
        self.names.scopes.insert(name.text);
        Ok((Item::Tile(Some(name.text.to_owned()), sides), name.span))
    }

    pub(super) fn sides(&mut self) -> Result<[Side; 2], Fault> {
        self.expect("[").map_err(tile_usage)?;
        let rows = self.side()?;
        self.expect(",").map_err(tile_usage)?;
        let columns = self.side()?;
        self.eat(",");
        self.expect("]").map_err(tile_usage)?;
        Ok([rows, columns])
    }

    fn side(&mut self) -> Result<Side, Fault> {
        if self.eat("*") {
            return Ok(Side::Given(Extent::Whole));
        }
        if self.names.defined.contains(self.peek().text) {
            return Ok(Side::Named(self.word("a name")?.into()));
        }
        if let Some(fault) = self.defined_later(self.peek()) {
            return Err(fault);
        }
        match self.integer("a whole number or `*`").map_err(tile_usage)? {
            (Some(size @ 1..=MAX_EXTENT), _) => Ok(Side::Given(Extent::Fixed(size))),
            (_, span) => Err(Fault::new(
                &span,
                format!("a tile's side must be between 1 and {MAX_EXTENT}"),
            )
            .help("`*` stands for the whole extent")),
        }
    }

    /// Takes the next token if it names one of these scopes, or one that the recipe has named.
    pub(super) fn eat_scope(&mut self, built_in: &[Scope]) -> Option<ScopeRef> {
        if self.names.scopes.contains(self.peek().text) {
            return self
                .word("a name")
                .ok()
                .map(|name| ScopeRef::Named(name.into()));
        }
        let found = built_in.iter().find(|scope| self.eat(scope.level().name()));
        found.copied().map(ScopeRef::BuiltIn)
    }

    pub(super) fn scope(&mut self, built_in: &[Scope]) -> Result<ScopeRef, Fault> {
        self.eat_scope(built_in).ok_or_else(|| {
            let name = self.peek();
            if name.kind != Kind::Word {
                return self.expected("a scope, such as `tile`");
            }
            let choices = built_in.iter().map(|scope| scope.level().name());
            let unknown = UnknownName::new(
                "scope",
                name.text,
                choices.chain(self.names.scopes.iter().copied()),
            );
            self.defined_later(name)
                .unwrap_or_else(|| Fault::unknown(&name.span, unknown))
        })
    }

    /// What follows `store`.
    pub(super) fn field(&mut self) -> Result<(Item, Span), Fault> {
        let usage = |fault: Fault| fault.help("write `store low: f16 per tile = tile.min`");
        let name = self
            .new_name()
            .map_err(|fault| if self.at(":") { usage(fault) } else { fault })?;
        // Files and manifests list a field beside the other arrays, by name.
        let is_extra = (0..Extra::MAX).any(|number| name.text == format!("extra_{number}"));
        if name.text.parse::<Part>().is_ok()
            || ["output", "workspace"].contains(&name.text)
            || is_extra
        {
            return Err(Fault::new(
                &name.span,
                format!("`{}` is the name of another array", name.text),
            )
            .help("choose another name"));
        }
        self.expect(":").map_err(usage)?;
        let format = self.format_ref()?;
        self.expect("per").map_err(usage)?;
        let scope = self.scope(&[Scope::Element, Scope::Tile, Scope::Tensor])?;
        self.expect("=").map_err(usage)?;
        let value = self.expression()?;
        self.names.defined.insert(name.text);
        Ok((
            Item::Field(name.text.to_owned(), format, scope, value),
            name.span,
        ))
    }
}
