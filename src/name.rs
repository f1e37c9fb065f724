//! The name that a kernel's symbols and files start with.

use std::fmt;

use narrowcast_ir::Operation;

use crate::{Error, Result};

/// Leaves room for prefixes and extensions in a file's name.
const MAX_LENGTH: usize = 200;

const KEYWORDS: &str = "auto break case char const continue default do double else enum extern float for goto if \
    inline int long register restrict return short signed sizeof static struct switch typedef union unsigned void \
    volatile while _Bool _Complex _Imaginary";

/// What a kernel's header and launcher include, themselves or through glibc and the GPUs' headers,
/// and the C API's header. `NAME.h` would hide one of these from a compiler that searches its
/// folder.
const HEADERS: &str =
    "alloca cuda endian features limits narrowcast stdbool stddef stdint stdlib string strings";

/// A C identifier, which is also safe as it stands in MLIR, Rust and a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Name(String);

impl Name {
    pub fn new(name: &str) -> Result<Self> {
        let starts_well = name.starts_with(|first: char| !first.is_ascii_digit());
        // Some file systems ignore case.
        let lowercase = name.to_ascii_lowercase();
        let cause = if name.len() > MAX_LENGTH {
            return Err(Error::Choice(format!(
                "a kernel's name has at most {MAX_LENGTH} characters"
            )));
        } else if !starts_well
            || !name
                .chars()
                .all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
        {
            "a C identifier has ASCII letters, digits and `_`, and starts with no digit"
        } else if KEYWORDS.split(' ').any(|keyword| keyword == name) {
            "it is a keyword of C, and so no C identifier"
        } else if HEADERS.split(' ').any(|header| header == lowercase) {
            "its header would hide another of that name"
        } else if lowercase.starts_with("narrowcast_") {
            "names that start with `narrowcast_` are narrowcast's own"
        } else if name.ends_with("_fake") {
            "it ends in `_fake`, so its `_quantize` would be another kernel's `_fake_quantize`"
        } else {
            return Ok(Self(name.to_owned()));
        };
        Err(Self::refusal(name, cause))
    }

    pub fn refusal(name: &str, cause: &str) -> Error {
        Error::Choice(format!("{name:?} cannot name a kernel: {cause}"))
    }

    /// The function that does a whole operation, such as `mxfp8_fake_quantize`.
    pub fn function(&self, operation: Operation) -> String {
        format!("{self}_{}", operation.name().replace('-', "_"))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
