//! A recipe's tiles, and how they nest.

use std::cmp::Reverse;

use super::{Checker, Meaning};
use crate::definition::NodeId;
use crate::recipe::ast::{ScopeRef, Side};
use crate::recipe::diagnostic::{Fault, Span};
use crate::recipe::parser::MAX_EXTENT;
use crate::scope::{MAX_OUTER_TILES, Scope};
use crate::{Extent, Tile};

/// The most elements of the least rectangle that holds whole outer tiles and whole bytes of codes.
const MAX_GRAIN: usize = 1 << 16;

impl Checker {
    pub(super) fn tile(
        &mut self,
        name: Option<&str>,
        [rows, columns]: &[Side; 2],
        span: &Span,
    ) -> Result<(), Fault> {
        let tile = Tile::new(self.side(rows)?, self.side(columns)?);
        let Some(name) = name else {
            self.tiling.tile = tile;
            return Ok(());
        };
        let number = self.tiling.outer.len();
        if number == MAX_OUTER_TILES {
            return Err(Fault::new(
                span,
                format!("a recipe has at most {MAX_OUTER_TILES} outer tiles"),
            ));
        }
        if tile == Tile::TENSOR {
            return Err(Fault::new(span, format!("`{name}` is the whole tensor"))
                .help("use the scope `tensor`"));
        }
        self.tiling.outer.push((name.to_owned(), tile));
        self.outer_spans.push(span.clone());
        self.defined.insert(
            name.to_owned(),
            Meaning::Scope(Scope::Outer(Reverse(number))),
        );
        Ok(())
    }

    fn side(&mut self, side: &Side) -> Result<Extent, Fault> {
        let name = match side {
            Side::Given(extent) => return Ok(*extent),
            Side::Named(name) => name,
        };
        let id = self.value_of(&name.text, &name.span)?;
        let size = self.whole_number(id, "a tile's side", &name.span)?;
        if !(1.0..=MAX_EXTENT as f32).contains(&size) {
            let message =
                format!("a tile's side must be between 1 and {MAX_EXTENT}, but `{name}` is {size}");
            return Err(Fault::new(&name.span, message));
        }
        Ok(Extent::Fixed(size as usize))
    }

    /// The value of a node that must be a constant whole number.
    pub(super) fn whole_number(
        &mut self,
        id: NodeId,
        what: &str,
        span: &Span,
    ) -> Result<f32, Fault> {
        self.graph.sizes.push(id);
        match self.graph.constants[id].filter(|_| !self.graph.is_condition[id]) {
            Some(number) if number.fract() == 0.0 => Ok(number),
            Some(number) => Err(Fault::new(
                span,
                format!("{what} must be a whole number, not {number}"),
            )),
            None => Err(
                Fault::new(span, format!("{what} must be a constant number")).help("use a `param`"),
            ),
        }
    }

    pub(super) fn scope(&self, scope: &ScopeRef) -> Result<Scope, Fault> {
        match scope {
            ScopeRef::BuiltIn(scope) => Ok(*scope),
            ScopeRef::Named(name) => match self.meaning(&name.text, &name.span)? {
                Meaning::Scope(scope) => Ok(scope),
                Meaning::Value(_) => Err(Fault::new(
                    &name.span,
                    format!("`{name}` is a number here, not a scope"),
                )
                .help("pass `tile`, `tensor` or the name of an outer tile")),
            },
        }
    }

    /// Checks that each outer tile holds whole ones of the tile before it.
    pub(super) fn check_nesting(&self) -> Result<(), Fault> {
        let holds = |(outer, inner): (Extent, Extent)| match (outer, inner) {
            (Extent::Fixed(outer), Extent::Fixed(inner)) => outer.is_multiple_of(inner),
            (outer, _) => outer == Extent::Whole,
        };
        let mut inner = self.tiling.tile;
        for ((name, tile), span) in self.tiling.outer.iter().zip(&self.outer_spans) {
            if !tile.sides().into_iter().zip(inner.sides()).all(holds) {
                return Err(Fault::new(span, format!("`{name}`, of {tile}, does not hold whole tiles of {inner}")).help(
                    "`tile` is the smallest, and each side of a further tile is a multiple of the one before, or `*`",
                ));
            }
            inner = *tile;
        }
        let [rows, columns] = self.tiling.grain();
        let whole_bytes = columns << 3_u32.saturating_sub(columns.trailing_zeros());
        match self.outer_spans.last() {
            Some(span) if rows.saturating_mul(whole_bytes) > MAX_GRAIN => Err(Fault::new(
                span,
                format!(
                    "nested tiles span at most {MAX_GRAIN} elements, not {rows} x {whole_bytes}"
                ),
            )
            .help(
                "a side that is `*` does not count, and a width counts as its least multiple of 8",
            )),
            _ => Ok(()),
        }
    }
}
