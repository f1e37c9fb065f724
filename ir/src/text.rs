//! Text that comes from users: how their files are decoded, and how it is shown to them.

use std::fmt::{self, Display, Write};
use std::io;

/// The text of a file: UTF-8, or UTF-16 after a byte-order mark, as Windows PowerShell's `>` writes
/// it.
pub fn decode_text(bytes: &[u8]) -> io::Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("it is not {} text", encoding.name()),
        )),
    }
}

/// Whether a terminal or a page would obey the character instead of showing it. Those that turn the
/// direction of text count too, since they would show a name backwards.
pub fn is_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Displays a name or a path on one line, with its [control characters](is_control) spelled out.
pub struct Escaped<T>(pub T);

impl<T: Display> Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .to_string()
            .chars()
            .try_for_each(|character| match is_control(character) {
                true => character.escape_default().fmt(f),
                false => f.write_char(character),
            })
    }
}
