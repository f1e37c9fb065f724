//! C99 that is also CUDA and HIP.

mod conversions;
mod statements;
mod syntax;

use narrowcast_ir::internal::{Port, lane};

use self::statements::Body;
use self::syntax::{C, type_name};
use super::printer::Form;
use super::{commented, heading};
use crate::loops::{Op, list};
use crate::name::Name;
use crate::schedule::source::{Field, Item, Kind, Purpose, Record, Routine};
use crate::spec::Spec;
use crate::{Chip, Result};

/// A header of inline functions. Those of the chip's conversions that no function uses are left out.
/// `content` says what a port's array holds.
pub(crate) fn header(
    name: &Name,
    spec: &Spec,
    chip: Option<Chip>,
    routines: &[Routine],
    content: impl Fn(Port) -> String,
) -> Result<String> {
    let is_used = |op: lane::Op| {
        routines
            .iter()
            .any(|own| own.body.has(&Op::Lane(op.clone())))
    };
    let what = match chip {
        Some(chip) => {
            format!("inline functions for C99, CUDA and HIP that use the instructions of {chip}")
        }
        None => "inline functions for C99, CUDA and HIP".to_owned(),
    };
    let mut text = commented("//", heading(name, &what, spec));
    text += &format!("\n#ifndef NARROWCAST_INLINE_{name}\n#define NARROWCAST_INLINE_{name}\n\n");
    text += &include_str!("prelude.h").replace('\r', "");
    let mut declared = Vec::new();
    for Routine { head, body } in routines {
        let on_the_chip = match (head.purpose, chip) {
            (Purpose::ToFormat(format), Some(chip)) if is_used(lane::Op::ToFormat(format)) => {
                Some(conversions::to_format(chip, format))
            }
            (Purpose::FromFormat(format), Some(chip)) if is_used(lane::Op::FromFormat(format)) => {
                Some(conversions::from_format(chip, format))
            }
            (Purpose::ToFormat(_) | Purpose::FromFormat(_), _) => continue,
            _ => None,
        };
        for item in head.params.iter().chain(&head.result) {
            if let Item::Record { record, .. } = item
                && !declared.contains(&&record.name)
            {
                declared.push(&record.name);
                text += &typedef(name, record);
            }
        }
        let mut statements = Body::new(C::prefixed(name), body).of_routine(head, body)?;
        if let Some(own) = on_the_chip {
            statements = format!("{own}#else\n{statements}#endif\n");
        }
        let arrays = head
            .params
            .iter()
            .filter_map(|item| describe_array(item, &content));
        let doc = Some(head.doc.clone()).filter(|doc| !doc.is_empty());
        let params = Vec::from_iter(head.params.iter().map(|item| declaration(name, item)));
        text += &format!(
            "\n{}NARROWCAST_FUNCTION {} {name}_{}({}) {{\n{statements}}}\n",
            commented("//", doc.into_iter().chain(arrays)),
            head.result
                .as_ref()
                .map_or("void".to_owned(), |item| item_type(name, item)),
            head.name,
            if params.is_empty() {
                "void".to_owned()
            } else {
                list(params)
            },
        );
    }
    Ok(text + "\n#endif\n")
}

/// A `static` function whose parameters and result are `uint64_t`, addresses too. The text around it
/// defines `load_word`, `load_byte` and `store_word`, and the functions that it calls.
#[cfg(feature = "gpu")]
pub(crate) fn on_words(function: &crate::loops::Function) -> Result<String> {
    use narrowcast_ir::internal::Scope;

    use crate::schedule::source::Head;

    let word = |number: usize| Item::Value(Field::number(&format!("word_{number}"), Scope::Tensor));
    let head = Head::new("", Purpose::Block, "")
        .takes((0..function.body.params.len()).map(word))
        .gives(word(0));
    let params = list(
        head.params
            .iter()
            .map(|item| format!("uint64_t {}", item.name())),
    );
    let statements = Body::new(C::default(), function).of_routine(&head, function)?;
    Ok(format!(
        "static uint64_t {}({params}) {{\n{statements}}}\n",
        function.name
    ))
}

fn field_type(field: &Field) -> String {
    type_name(Form::of(&field.kind), field.kind.ty())
}

fn item_type(name: &Name, item: &Item) -> String {
    match item {
        Item::Value(field) => field_type(field),
        Item::Array {
            entries,
            is_written,
        } => {
            format!(
                "{}{} *",
                if *is_written { "" } else { "const " },
                field_type(entries)
            )
        }
        Item::Record { record, .. } => format!("{name}_{}", record.name),
    }
}

fn declaration(name: &Name, item: &Item) -> String {
    let gap = if matches!(item, Item::Array { .. }) {
        ""
    } else {
        " "
    };
    format!("{}{gap}{}", item_type(name, item), item.name())
}

fn typedef(name: &Name, record: &Record) -> String {
    let member = |field: &Field| {
        let remark = match &field.kind {
            Kind::Code(format) => format!(" // {}", super::code_name(format)),
            _ => String::new(),
        };
        format!("    {} {};{remark}\n", field_type(field), field.name)
    };
    let members: String = record.fields.iter().map(member).collect();
    format!(
        "\n// {}\ntypedef struct {{\n{members}}} {name}_{};\n",
        record.doc, record.name
    )
}

fn describe_array(item: &Item, content: impl Fn(Port) -> String) -> Option<String> {
    let Item::Array { entries, .. } = item else {
        return None;
    };
    let content = content(entries.port?);
    (!content.is_empty()).then(|| format!("    {:<14} {content}", entries.name))
}
