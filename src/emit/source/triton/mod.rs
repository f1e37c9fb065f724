//! A Python module of `@triton.jit` functions.

mod blocks;
mod syntax;

use narrowcast_ir::Format;

use self::syntax::{Triton, type_name};
use super::printer::{Form, Printer, Term};
use super::{commented, heading};
use crate::Result;
use crate::loops::list;
use crate::name::Name;
use crate::schedule::source::{Field, Item, Kind, Routine};
use crate::spec::Spec;

/// The pieces, which work on each entry of tensors that broadcast together, and then the functions on
/// blocks.
pub(crate) fn module(name: &Name, specs: &[Spec], pieces: &[Routine]) -> Result<String> {
    let mut text = commented("#", heading(name, "Triton functions", &specs[0]));
    text += &format!("\n{}", include_str!("prelude.py").replace('\r', ""));
    for routine in pieces {
        text += &piece(routine)?;
    }
    Ok(text + &blocks::functions(specs, pieces))
}

/// `body` is whole, indented lines.
fn function(name: &str, params: &[String], doc: &str, body: &str) -> String {
    format!(
        "\n\n@triton.jit\ndef {name}({}):\n    \"\"\"{doc}\"\"\"\n{body}",
        list(params)
    )
}

/// The variable for one of an item's fields. A record of one field is just that field.
fn variable(item: &Item, field: &Field) -> String {
    match item {
        Item::Record { name, record } if record.fields.len() > 1 => {
            format!("{name}_{}", field.name)
        }
        _ => item.name().to_owned(),
    }
}

/// Triton's own type for a format's codes, if it has one on every chip.
fn float_type(kind: &Kind) -> Option<&'static str> {
    match kind {
        Kind::Code(Format::BF16) => Some("tl.bfloat16"),
        Kind::Code(Format::F16) => Some("tl.float16"),
        _ => None,
    }
}

fn piece(Routine { head, body }: &Routine) -> Result<String> {
    let mut p = Printer::new(Triton, body);
    let mut params = body.body.params.iter();
    for item in &head.params {
        let names = Vec::from_iter(item.fields().iter().map(|field| variable(item, field)));
        if names.len() > 1 {
            p.line(format_args!("{} = {}", list(&names), item.name()));
        }
        for ((field, name), &param) in item.fields().iter().zip(names).zip(&mut params) {
            let form = Form::of(&field.kind);
            let ty = type_name(form, field.kind.ty());
            match field.kind {
                // Codes are taken by their bits, so that FP8 tensors serve too.
                Kind::Code(_) => {
                    p.line(format_args!("{name} = tl.cast({name}, {ty}, bitcast=True)"))
                }
                _ if matches!(item, Item::Record { .. }) && field.kind != Kind::Key => {}
                _ => p.line(format_args!("{name} = tl.cast({name}, {ty})")),
            }
            p.bind(param, Term::Named(form, name));
        }
    }
    body.body.insts.iter().try_for_each(|inst| p.pure(inst))?;
    let fields = head.result.as_ref().map_or(&[][..], Item::fields);
    let results = fields
        .iter()
        .zip(&body.body.yields)
        .map(|(field, &result)| {
            let text = p.typed_text(result, Form::of(&field.kind));
            float_type(&field.kind)
                .map_or(text.clone(), |ty| format!("{text}.to({ty}, bitcast=True)"))
        });
    p.line(format!("return {}", list(results)));
    let mut doc = head.doc.clone();
    if let Some(Item::Record { record, .. }) = &head.result
        && record.fields[0].kind != Kind::Key
    {
        doc += &format!(
            " Returns {}.",
            list(record.fields.iter().map(|field| &field.name))
        );
    }
    let params = Vec::from_iter(head.params.iter().map(|item| item.name().to_owned()));
    Ok(function(&head.name, &params, &doc, &p.text))
}
