//! Splits recipe text into tokens, which are a subset of Rust's.

use super::diagnostic::{Fault, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Word,
    Number,
    Symbol,
    End,
}

#[derive(Clone, Debug)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub span: Span,
}

/// Longer symbols come before their prefixes.
const SYMBOLS: [&str; 26] = [
    "..=", "..", "::", "==", "!=", "<=", ">=", "&&", "||", "{", "}", "[", "]", "(", ")", ",", ":",
    "=", "+", "-", "*", "/", "<", ">", "!", ".",
];

/// Bounds the search for a name's nearest match.
pub(super) const MAX_TOKEN_BYTES: usize = 255;

/// The byte-order mark, and the marks of direction that editors put beside right-to-left text.
const MARKS: [char; 3] = ['\u{feff}', '\u{200e}', '\u{200f}'];

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

pub(super) fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_word_char)
}

/// The tokens of `text` from byte `start` on. The last is `End`.
pub(super) fn tokenize(text: &str, start: usize) -> Result<Vec<Token<'_>>, Fault> {
    let mut tokens: Vec<Token> = Vec::new();
    let mut at = start;
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let (kind, length) = if first.is_whitespace() || MARKS.contains(&first) {
            (None, first.len_utf8())
        } else if rest.starts_with("//") {
            (None, rest.find(['\n', '\r']).unwrap_or(rest.len()))
        } else if rest.starts_with("/*") {
            let unclosed = || Fault::new(&(at..at + 2), "this comment has no closing `*/`");
            (None, block_comment_length(rest).ok_or_else(unclosed)?)
        } else if first.is_ascii_digit() {
            (Some(Kind::Number), number_length(rest))
        } else if is_word_char(first) {
            (
                Some(Kind::Word),
                rest.find(|c| !is_word_char(c)).unwrap_or(rest.len()),
            )
        } else if let Some(symbol) = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
            (Some(Kind::Symbol), symbol.len())
        } else {
            return Err(stray(first, at));
        };
        if kind.is_some() && length > MAX_TOKEN_BYTES {
            let message = format!("a name or a number has at most {MAX_TOKEN_BYTES} characters");
            return Err(Fault::new(&(at..at + MAX_TOKEN_BYTES), message));
        }
        tokens.extend(kind.map(|kind| Token {
            kind,
            text: &rest[..length],
            span: at..at + length,
        }));
        at += length;
    }
    let end = tokens.last().map_or(start, |token| token.span.end);
    tokens.push(Token {
        kind: Kind::End,
        text: "",
        span: end..end,
    });
    Ok(tokens)
}

/// Block comments nest, as in Rust.
fn block_comment_length(text: &str) -> Option<usize> {
    let mut depth = 1;
    let mut at = 2;
    while depth > 0 {
        match text.as_bytes().get(at..at + 2)? {
            b"/*" => (depth, at) = (depth + 1, at + 2),
            b"*/" => (depth, at) = (depth - 1, at + 2),
            _ => at += 1,
        }
    }
    Some(at)
}

/// Takes in any letters that follow, so that `0x10` or `1x32` is reported whole.
fn number_length(text: &str) -> usize {
    let mut previous = ' ';
    let ends_number = |&(at, c): &(usize, char)| {
        let starts_range = text[at..].starts_with("..");
        let is_exponent_sign = matches!((previous, c), ('e' | 'E', '+' | '-'));
        previous = c;
        starts_range || !(is_word_char(c) || c == '.' || is_exponent_sign)
    };
    let end = text.char_indices().find(ends_number);
    end.map_or(text.len(), |(at, _)| at)
}

fn stray(character: char, at: usize) -> Fault {
    let fault = Fault::new(
        &(at..at + character.len_utf8()),
        format!("unexpected character {character:?}"),
    );
    match character {
        ';' => fault.help("fields are separated by `,`"),
        '#' => fault.help("a comment starts with `//`"),
        '^' => fault.help("a power of two is written `pow2(n)`"),
        '"' | '\'' => fault.help("names are written without quotes"),
        '&' | '|' => fault.help("conditions are joined by `&&` and `||`"),
        '?' => fault.help("a choice is written `select(condition, a, b)`"),
        _ if !character.is_ascii() => fault.help("outside comments, a recipe is ASCII"),
        _ => fault,
    }
}
