//! The fields that add work to a cast: inputs, outputs and a search.

use super::Checker;
use crate::definition::{Formula, MAX_CANDIDATES, MAX_SEARCHED_SIDE, Node, NodeId, Stored};
use crate::math::{Binary, Level, Reduction, Unary};
use crate::recipe::ast::{Array, Expr, FormatRef};
use crate::recipe::diagnostic::{Fault, Span};
use crate::{Cast, Dtype, Extent, Extra, Format, Per, Tile};

impl Checker {
    pub(super) fn wide_type(&self, format: &FormatRef, span: &Span) -> Result<Dtype, Fault> {
        let format = self.resolve(format);
        let dtype = Dtype::ALL
            .iter()
            .copied()
            .find(|&dtype| Format::from(dtype) == format);
        dtype.ok_or_else(|| {
            Fault::new(
                span,
                format!("this must be `f32`, `bf16`, `f16` or `input`, not `{format}`"),
            )
        })
    }

    /// An `input`, or with a value an `output`.
    pub(super) fn array(
        &mut self,
        array: &Array,
        value: Option<&Expr>,
        span: &Span,
    ) -> Result<(), Fault> {
        let Array { name, format, per } = array;
        if self.extras.len() == Extra::MAX {
            return Err(Fault::new(
                span,
                format!("a recipe has at most {} inputs and outputs", Extra::MAX),
            ));
        }
        if value.is_some() && *per == Per::Column {
            return Err(Fault::new(
                span,
                "an output has one value for each element, tile or tensor",
            ));
        }
        let usual = if per.level() == Level::Element {
            self.input
        } else {
            Dtype::F32
        };
        let dtype = format
            .as_ref()
            .map_or(Ok(usual), |format| self.wide_type(format, span))?;
        let number = self.extras.len();
        self.graph.span = span.clone();
        let node = match value {
            None => Node::Given(number, *per),
            Some(value) => {
                let exact = self.number(value)?;
                self.outputs.push((number, self.graph.formula(exact)));
                Node::Round(dtype.into(), Cast::IEEE, exact)
            }
        };
        self.extras.push(Extra {
            name: name.clone(),
            per: *per,
            dtype,
            is_output: value.is_some(),
        });
        let node = self.graph.push(node);
        self.define(name, node);
        Ok(())
    }

    pub(super) fn search(
        &mut self,
        name: &str,
        candidates: &[Expr],
        span: &Span,
    ) -> Result<(), Fault> {
        if !(2..=MAX_CANDIDATES).contains(&candidates.len()) {
            return Err(Fault::new(
                span,
                format!("a search lists 2 to {MAX_CANDIDATES} candidates"),
            ));
        }
        for candidate in candidates {
            let result = self.number(candidate)?;
            self.candidates.push(self.graph.formula(result));
        }
        self.graph.span = span.clone();
        let node = self.graph.push(Node::Searched);
        self.define(name, node);
        Ok(())
    }

    /// Refuses a search that could change nothing.
    pub(super) fn check_searched_use(&self, parts: &[Stored], span: &Span) -> Result<(), Fault> {
        let mut steps = parts.iter().flat_map(|stored| &stored.formula.steps);
        if steps.any(|&id| self.graph.nodes[id] == Node::Searched) {
            return Ok(());
        }
        Err(
            Fault::new(span, "nothing that is stored depends on this search")
                .help("use its name in `scale`"),
        )
    }

    /// What an element adds to a candidate's error. The tile's binade scales it, so that no square
    /// leaves f32's range.
    pub(super) fn squared_error(&mut self, value: NodeId) -> Formula {
        let graph = &mut self.graph;
        let x = graph.push(Node::X);
        let amax = graph.push(Node::Reduce(Reduction::Amax, Level::Tile));
        let binade = graph.push(Node::Unary(Unary::Pow2Floor, amax));
        let tiny = graph.constant(f32::MIN_POSITIVE);
        let one = graph.constant(1.0);
        let size = graph.binary(Binary::Max, binade, tiny);
        let difference = graph.binary(Binary::Sub, value, x);
        let factor = graph.binary(Binary::Div, one, size);
        let error = graph.binary(Binary::Mul, difference, factor);
        let square = graph.binary(Binary::Mul, error, error);
        graph.formula(square)
    }
}

pub(super) fn check_searched_tile(tile: Tile, span: &Span) -> Result<(), Fault> {
    let is_small = |side| matches!(side, Extent::Fixed(size) if size.is_power_of_two() && size <= MAX_SEARCHED_SIDE);
    if is_small(tile.rows) && is_small(tile.columns) {
        return Ok(());
    }
    Err(Fault::new(
        span,
        format!("a search in tiles of {tile} would need another pass over the tensor"),
    )
    .help(format!(
        "each side of its tile must be a power of two, up to {MAX_SEARCHED_SIDE}"
    )))
}
