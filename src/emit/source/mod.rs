//! Prints loop programs of scalars as source code.
//!
//! A loop program keeps floats and conditions as bits. The printer gives each value the type in
//! which a reader would expect it, and converts it where another is needed.

pub(crate) mod c;
mod printer;
pub(crate) mod triton;

use crate::Format;
use crate::name::Name;
use crate::spec::Spec;

/// The lines that open a file, without their comment marks. Canonical recipe text has no
/// backslash, so each line stays within its comment.
fn heading(name: &Name, what: &str, spec: &Spec) -> Vec<String> {
    let signature = &spec.signature;
    let version = env!("CARGO_PKG_VERSION");
    let mut lines = vec![
        format!("{name}: {what}, written by narrowcast {version} from this recipe."),
        String::new(),
    ];
    lines.extend(
        signature
            .recipe
            .to_string()
            .lines()
            .map(|line| format!("    {line}")),
    );
    lines.extend([
        String::new(),
        format!(
            "It quantizes {}, and dequantizes to {}.",
            signature.input, signature.output
        ),
    ]);
    lines
}

/// Lines as comments that start with `mark`.
fn commented<T: AsRef<str>>(mark: &str, lines: impl IntoIterator<Item = T>) -> String {
    let line = |line: T| format!("{mark} {}", line.as_ref()).trim_end().to_owned() + "\n";
    lines.into_iter().map(line).collect()
}

/// What comments call a format's codes.
fn code_name(format: &Format) -> String {
    match format {
        Format::Codebook(_) => "an index into a codebook".to_owned(),
        _ => format!("the bits of {format}"),
    }
}
