//! A recipe's inputs and outputs.

use super::Checker;
use crate::definition::Node;
use crate::math::Level;
use crate::recipe::ast::{Array, Expr, FormatRef};
use crate::recipe::diagnostic::{Fault, Span};
use crate::{Cast, Dtype, Extra, Format, Per};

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
}
