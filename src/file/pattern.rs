//! How a user names layers and tensors.

use std::fmt;
use std::str::FromStr;

use regex_lite::Regex;

use super::FileError;

/// Whole parts of a dotted name, with `*` for any text; or `re:` and a regex that matches from the
/// start.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    text: String,
    regex: Regex,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, FileError> {
        text.parse()
            .map_err(|cause| FileError::Choice(format!("`{text}` is not a pattern: {cause}")))
    }

    /// Whether the pattern matches a layer, by the layer's name or by that of its tensor.
    pub fn matches(&self, tensor: &str) -> bool {
        self.regex.is_match(tensor)
            || tensor
                .strip_suffix(".weight")
                .is_some_and(|layer| self.regex.is_match(layer))
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let regex = match text.strip_prefix("re:") {
            Some(regex) => format!("^(?:{regex})"),
            None => {
                let literals: Vec<_> = text
                    .trim_matches('.')
                    .split('*')
                    .map(regex_lite::escape)
                    .collect();
                format!(r"(?:^|\.){}(?:\.|$)", literals.join(".*"))
            }
        };
        Ok(Self {
            text: text.to_owned(),
            regex: Regex::new(&regex).map_err(|error| error.to_string())?,
        })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
