//! Rust tokens as recipe text, and the way back from a place in that text to its tokens.

use std::ops::Range;

use proc_macro2::{Delimiter, Group, Ident, Spacing, Span, TokenStream, TokenTree};

#[derive(Default)]
pub struct RecipeText {
    text: String,
    /// The bytes of each token in `text`, and where it is in the caller's source.
    places: Vec<(Range<usize>, Span)>,
}

impl RecipeText {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn push(&mut self, token: TokenTree) {
        match token {
            TokenTree::Group(group) if self.drop_doc_comment(&group) => {}
            TokenTree::Group(group) => self.push_group(&group),
            TokenTree::Ident(ident) => {
                self.write(ident.to_string().trim_start_matches("r#"), ident.span())
            }
            TokenTree::Literal(literal) => self.write(&literal.to_string(), literal.span()),
            TokenTree::Punct(punct) => {
                self.write(&punct.to_string(), punct.span());
                if punct.spacing() == Spacing::Joint {
                    self.text.pop();
                }
            }
        }
    }

    /// Stand-ins with the spans of the tokens that `bytes` touches. The end of the text is its last
    /// token.
    pub fn tokens_at(&self, bytes: Range<usize>) -> TokenStream {
        let touches = |place: &Range<usize>| {
            place.start < bytes.end && bytes.start.min(bytes.end - 1) < place.end
        };
        let touched = self.places.iter().filter(|(place, _)| touches(place));
        touched
            .map(|&(_, span)| TokenTree::from(Ident::new("token", span)))
            .collect()
    }

    fn write(&mut self, token: &str, span: Span) {
        self.places
            .push((self.text.len()..self.text.len() + token.len(), span));
        self.text.extend([token, " "]);
    }

    fn push_group(&mut self, group: &Group) {
        let (open, close) = match group.delimiter() {
            Delimiter::Brace => ("{", "}"),
            Delimiter::Bracket => ("[", "]"),
            Delimiter::None if !has_infix_operator(group) => {
                return group
                    .stream()
                    .into_iter()
                    .for_each(|token| self.push(token));
            }
            // What another macro passes as one expression stays one operand.
            Delimiter::Parenthesis | Delimiter::None => ("(", ")"),
        };
        self.write(open, group.span_open());
        group
            .stream()
            .into_iter()
            .for_each(|token| self.push(token));
        self.write(close, group.span_close());
    }

    /// A doc comment arrives as `#[doc = "..."]` or `#![doc = "..."]`. If `group` ends one, drops
    /// its start.
    fn drop_doc_comment(&mut self, group: &Group) -> bool {
        if group.delimiter() != Delimiter::Bracket || !group.stream().to_string().starts_with("doc")
        {
            return false;
        }
        let Some(before) = self
            .text
            .trim_end()
            .trim_end_matches('!')
            .trim_end()
            .strip_suffix('#')
        else {
            return false;
        };
        let length = before.len();
        self.text.truncate(length);
        self.places.truncate(
            self.places
                .partition_point(|(place, _)| place.start < length),
        );
        true
    }
}

fn has_infix_operator(group: &Group) -> bool {
    let is_operator = |token| matches!(token, TokenTree::Punct(punct) if punct.as_char() != '.');
    group.stream().into_iter().skip(1).any(is_operator)
}
