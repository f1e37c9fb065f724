//! Errors and warnings that point into recipe text.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::UnknownName;

pub(crate) type Span = Range<usize>;

/// A finding that does not yet know its source text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    message: String,
    span: Span,
    help: Option<String>,
}

impl Fault {
    pub fn new(span: &Span, message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            span: span.clone(),
            help: None,
        }
    }

    pub fn unknown(span: &Span, unknown: UnknownName) -> Self {
        Self::new(span, unknown.headline()).help(unknown.help)
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self {
            help: Some(help.into()),
            ..self
        }
    }

    /// The same finding in another place.
    pub fn at(self, span: &Span) -> Self {
        Self {
            span: span.clone(),
            ..self
        }
    }

    pub fn error_in(self, source: &Source) -> Diagnostic {
        Diagnostic(Box::new(Located {
            fault: self,
            source: source.clone(),
            is_warning: false,
        }))
    }

    pub fn warning_in(self, source: &Source) -> Diagnostic {
        Diagnostic(Box::new(Located {
            fault: self,
            source: source.clone(),
            is_warning: true,
        }))
    }
}

/// Recipe text and the file that it came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    pub text: String,
    pub path: Option<String>,
}

impl Source {
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            path: None,
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
struct Located {
    fault: Fault,
    source: Source,
    is_warning: bool,
}

/// An error or a warning about a place in recipe text. It displays with that place underlined.
#[derive(Clone, PartialEq, Eq)]
pub struct Diagnostic(Box<Located>);

impl Diagnostic {
    /// What is wrong, in one line.
    pub fn message(&self) -> &str {
        &self.0.fault.message
    }

    /// How to fix it, where that is known.
    pub fn help(&self) -> Option<&str> {
        self.0.fault.help.as_deref()
    }

    /// The bytes of the text that are underlined.
    pub fn span(&self) -> Range<usize> {
        self.0.fault.span.clone()
    }
}

/// Starts with the message, so that a caller can put its own `error: ` or `warning: ` first.
impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Located {
            source, is_warning, ..
        } = &*self.0;
        let level = if *is_warning {
            Level::WARNING
        } else {
            Level::ERROR
        };
        // The renderer would count a byte-order mark as a column, and a lone carriage return as no
        // line's end.
        let unmarked = source.text.trim_start_matches('\u{feff}');
        let text = Vec::from_iter(unmarked.split("\r\n").map(|line| line.replace('\r', "\n")))
            .join("\r\n");
        let Range { start, end } = self.span();
        let skipped = source.text.len() - unmarked.len();
        let snippet = Snippet::source(&text)
            .path(source.path.as_deref())
            .annotation(
                AnnotationKind::Primary
                    .span(start.saturating_sub(skipped)..end.saturating_sub(skipped)),
            );
        let report = level
            .no_name()
            .primary_title(self.message())
            .element(snippet)
            .elements(self.help().map(|help| Level::HELP.message(help)));
        f.write_str(&Renderer::plain().render(&[report]))
    }
}

/// The same as `Display`, so that `unwrap` and `?` in `main` show the underlined source.
impl fmt::Debug for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Diagnostic {}
