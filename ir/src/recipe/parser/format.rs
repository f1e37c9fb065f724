//! Parses formats: a name, `float(...)` or `codebook(...)`.

use super::Parser;
use crate::format::find_named;
use crate::recipe::ast::FormatRef;
use crate::recipe::diagnostic::Fault;
use crate::{Codebook, FloatFormat, Format, Specials, UnknownName};

const FLOAT_FIELDS: [&str; 6] = ["exponent", "mantissa", "bias", "specials", "signed", "zero"];

impl Parser<'_> {
    pub(super) fn at_format(&self) -> bool {
        ["input", "format", "float", "codebook"]
            .iter()
            .any(|word| self.at(word))
            || find_named(self.peek().text).is_some()
    }

    pub(super) fn format_ref(&mut self) -> Result<FormatRef, Fault> {
        if self.eat("input") {
            Ok(FormatRef::Input)
        } else if self.eat("format") {
            Ok(FormatRef::Elements)
        } else {
            self.format().map(FormatRef::Given)
        }
    }

    pub(super) fn format(&mut self) -> Result<Format, Fault> {
        let start = self.peek().span.start;
        if self.eat("float") {
            self.float(start).map(Format::Float)
        } else if self.eat("codebook") {
            self.codebook(start).map(Format::Codebook)
        } else {
            self.named("a format")
        }
    }

    fn codebook(&mut self, start: usize) -> Result<Codebook, Fault> {
        let mut values = Vec::new();
        let mut has_ties_up = false;
        self.expect("(")?;
        self.list(")", |parser| {
            let span = parser.peek().span.clone();
            if parser.eat("ties") {
                if std::mem::replace(&mut has_ties_up, true) {
                    return Err(Fault::new(&span, "`ties` is given twice"));
                }
                let rule = parser.expect("=").and_then(|()| parser.expect("up"));
                return rule.map_err(|fault| fault.help("`ties = up` takes the greater value; without it, a tie takes the lower code"));
            }
            let sign = if parser.eat("-") { -1.0 } else { 1.0 };
            values.push(sign * parser.number()?);
            Ok(())
        })?;
        let codebook = Codebook::new(&values)
            .map_err(|error| Fault::new(&self.span_from(start), error.to_string()))?;
        Ok(if has_ties_up {
            codebook.with_ties_up()
        } else {
            codebook
        })
    }

    fn float(&mut self, start: usize) -> Result<FloatFormat, Fault> {
        let mut exponent = None;
        let mut mantissa = None;
        let mut bias = None;
        let mut specials = None::<Specials>;
        let mut signed = None;
        let mut has_zero = None;
        self.expect("(")?;
        self.list(")", |parser| {
            let name = parser.word("a field of `float`, such as `exponent`")?;
            parser.expect("=")?;
            // A number that is out of range becomes one that the format's own check refuses.
            let mut width = || Ok(parser.integer("a number of bits")?.0.unwrap_or(u32::MAX));
            let repeated = match name.text.to_ascii_lowercase().as_str() {
                "exponent" => exponent.replace(width()?).is_some(),
                "mantissa" => mantissa.replace(width()?).is_some(),
                "bias" => bias
                    .replace(parser.integer("a whole number")?.0.unwrap_or(i32::MAX))
                    .is_some(),
                "specials" => specials
                    .replace(parser.named("a kind of specials")?)
                    .is_some(),
                "signed" => signed.replace(parser.boolean()?).is_some(),
                "zero" => has_zero.replace(parser.boolean()?).is_some(),
                _ => {
                    let unknown = UnknownName::new("float field", name.text, FLOAT_FIELDS);
                    return Err(Fault::unknown(&name.span, unknown));
                }
            };
            if repeated {
                Err(Fault::new(
                    &name.span,
                    format!("`{}` is given twice", name.text),
                ))
            } else {
                Ok(())
            }
        })?;

        let span = self.span_from(start);
        let (Some(exponent), Some(mantissa), Some(specials)) = (exponent, mantissa, specials)
        else {
            return Err(
                Fault::new(&span, "`float` needs `exponent`, `mantissa` and `specials`").help(
                    "for example `float(exponent = 3, mantissa = 2, bias = 3, specials = none)`",
                ),
            );
        };
        let bias = bias.unwrap_or((1 << (exponent.clamp(1, 8) - 1)) - 1);
        let fields = (exponent, mantissa, bias);
        FloatFormat::from_fields(
            fields,
            specials,
            signed.unwrap_or(true),
            has_zero.unwrap_or(true),
        )
        .map_err(|error| Fault::new(&span, error.to_string()))
    }
}
