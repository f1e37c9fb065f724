//! The ways to name a recipe in one string: a preset, a file or text, with settings for its
//! parameters.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use super::diagnostic::{Fault, Source};
use super::{MAX_BYTES, Preset, Recipe, RecipeError, check, check_length, parser};
use crate::UnknownName;
use crate::float_mode::DefaultFloatMode;
use crate::spare_stack::on_spare_stack;
use crate::text::decode_text;

const EXTENSION: &str = ".recipe";

impl Recipe {
    /// Reads a recipe file: UTF-8, or UTF-16 with a byte-order mark.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, RecipeError> {
        let path = path.as_ref();
        let unreadable = |source| RecipeError::Read {
            path: path.to_owned(),
            source,
        };
        let mut bytes = Vec::new();
        // UTF-16 takes up to two bytes for each of UTF-8's, after its byte-order mark.
        let limit = 2 * MAX_BYTES + 2;
        let read =
            File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
        if read.map_err(unreadable)? > limit {
            return Err(RecipeError::TooLong);
        }
        let text = decode_text(&bytes).map_err(unreadable)?;
        check_length(text.len())?;
        Self::from_source(Source {
            text,
            path: Some(path.display().to_string()),
        })
    }

    /// What the command line's `--recipe` takes: all that [`str::parse`] does, and the path of a
    /// file.
    pub fn load(spec: &str) -> Result<Self, RecipeError> {
        check_length(spec.len())?;
        // A path may hold parentheses and braces of its own.
        let path_end = spec
            .to_ascii_lowercase()
            .rfind(EXTENSION)
            .map(|at| at + EXTENSION.len());
        let path_end = path_end.filter(|&end| {
            let rest = spec[end..].trim();
            let is_text = spec.contains('{') && !Path::new(spec[..end].trim()).exists();
            !is_text && (rest.is_empty() || rest.starts_with('('))
        });
        match path_end.or_else(|| other_path_end(spec)) {
            Some(end) => Self::from_file(spec[..end].trim())?.with_settings(spec, end),
            None => spec.parse(),
        }
    }

    /// Applies the `(name = value, ...)` that `spec` may have from byte `start` on.
    fn with_settings(self, spec: &str, start: usize) -> Result<Self, RecipeError> {
        if spec[start..].trim().is_empty() {
            return Ok(self);
        }
        let _mode = DefaultFloatMode::enter();
        on_spare_stack(|| self.parse_settings(spec, start))
    }

    fn parse_settings(&self, spec: &str, start: usize) -> Result<Self, RecipeError> {
        let located = |fault: Fault| RecipeError::from(fault.error_in(&Source::new(spec)));
        let mut values = HashMap::new();
        for (name, span, value) in parser::parse_settings(spec, start).map_err(located)? {
            let exact = self.params().find(|known| *known == name);
            let known = exact.or_else(|| {
                self.params()
                    .find(|known| known.eq_ignore_ascii_case(&name))
            });
            let unknown = || {
                located(Fault::unknown(
                    &span,
                    UnknownName::new("parameter", &name, self.params()),
                ))
            };
            let name = known.ok_or_else(unknown)?;
            self.check_setting(name, &value)
                .map_err(|error| located(Fault::new(&value.span, error.to_string())))?;
            check::check_param(&value, self.format()).map_err(located)?;
            if values.insert(name, value).is_some() {
                return Err(located(Fault::new(&span, format!("`{name}` is set twice"))));
            }
        }
        self.with_defaults(values)
    }
}

/// Where the path ends, if `spec` names a file without the usual extension: one that exists, or
/// that is spelled as only a path is.
fn other_path_end(spec: &str) -> Option<usize> {
    let is_file = |&end: &usize| {
        let name = spec[..end].trim();
        let path = Path::new(spec[..end].trim());
        let is_spelled_as_path = !spec.contains('{')
            && (path.has_root() || name.starts_with('.'))
            && !name.starts_with("//");
        Preset::find(name).is_err()
            && (path.is_file() || (is_spelled_as_path && !name.contains('(')))
    };
    [Some(spec.len()), spec.find('(')]
        .into_iter()
        .flatten()
        .find(is_file)
}

/// Takes recipe text, or a preset's name with optional settings: `NAME(epsilon=1e-6)`. It reads no
/// file.
impl FromStr for Recipe {
    type Err = RecipeError;

    fn from_str(spec: &str) -> Result<Self, RecipeError> {
        check_length(spec.len())?;
        let name_end = spec.find('(').unwrap_or(spec.len());
        let name = spec[..name_end].trim();
        if spec.contains('{') || name.contains(':') || name.contains(char::is_whitespace) {
            return Self::parse(spec);
        }
        Self::preset(name)?.with_settings(spec, name_end)
    }
}
