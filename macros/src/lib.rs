//! The `recipe!` macro. Use it through the `narrowcast` crate.

mod text;

use narrowcast_ir::internal::{CallSite, MAX_DEPTH};
use narrowcast_ir::{Diagnostic, Recipe, RecipeError};
use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, Result, Token};
use text::RecipeText;

/// Takes the path of the `narrowcast` crate, then what `narrowcast::recipe!` does.
#[doc(hidden)]
#[proc_macro]
pub fn recipe(tokens: proc_macro::TokenStream) -> proc_macro::TokenStream {
    read(tokens.into())
        .map_or_else(Error::into_compile_error, MacroInput::expand)
        .into()
}

fn read(tokens: TokenStream) -> Result<MacroInput> {
    check_nesting(&tokens)?;
    syn::parse2(tokens)
}

/// All that follows recurses into brackets. No recipe has this many, even with other macros'
/// invisible ones.
fn check_nesting(tokens: &TokenStream) -> Result<()> {
    let mut open = vec![tokens.clone().into_iter()];
    while let Some(innermost) = open.last_mut() {
        match innermost.next() {
            Some(TokenTree::Group(group)) if open.len() > 4 * MAX_DEPTH => {
                return Err(Error::new(
                    group.span_open(),
                    format!("expressions nest at most {MAX_DEPTH} deep"),
                ));
            }
            Some(TokenTree::Group(group)) => open.push(group.stream().into_iter()),
            Some(_) => {}
            None => _ = open.pop(),
        }
    }
    Ok(())
}

struct MacroInput {
    krate: TokenTree,
    text: RecipeText,
    recipe: Recipe,
    bindings: Vec<ParamBinding>,
}

/// A Rust value for a parameter.
struct ParamBinding {
    name: String,
    is_switch: bool,
    value: Expr,
}

impl Parse for MacroInput {
    fn parse(input: ParseStream) -> Result<Self> {
        let krate = input.parse()?;
        let mut text = RecipeText::default();
        while !input.is_empty() && !input.peek(Token![,]) {
            text.push(input.parse()?);
        }
        let recipe = Recipe::parse(text.as_str()).map_err(|error| match error {
            RecipeError::Invalid(mistake) => {
                Error::new_spanned(text.tokens_at(mistake.span()), describe(&mistake))
            }
            other => Error::new(Span::call_site(), other),
        })?;

        let mut bindings: Vec<ParamBinding> = Vec::new();
        while !input.is_empty() {
            input.parse::<Token![,]>()?;
            if !input.is_empty() {
                bindings.push(ParamBinding::parse(input, &recipe, &bindings)?);
            }
        }
        CallSite::check_room(&recipe, bindings.len())
            .map_err(|error| Error::new(Span::call_site(), error))?;
        Ok(Self {
            krate,
            text,
            recipe,
            bindings,
        })
    }
}

impl ParamBinding {
    fn parse(input: ParseStream, recipe: &Recipe, earlier: &[ParamBinding]) -> Result<Self> {
        let ident = input.call(Ident::parse_any)?;
        let name = ident.unraw().to_string();
        let is_switch = recipe
            .param_is_switch(&name)
            .map_err(|unknown| Error::new(ident.span(), unknown))?;
        if !CallSite::can_bind(recipe, &name) {
            return Err(Error::new(
                ident.span(),
                format!(
                    "`{name}` decides a tile's side or a range, so not every value is valid\nhelp: set it with `Recipe::with_param`, which returns an error"
                ),
            ));
        }
        if earlier.iter().any(|binding| binding.name == name) {
            return Err(Error::new(
                ident.span(),
                format!("`{name}` is set twice\nhelp: remove one of the two"),
            ));
        }
        if input.parse::<Option<Token![=]>>()?.is_none() {
            return Err(Error::new(
                ident.span(),
                format!("`{name}` needs a value\nhelp: write `{name} = ...`"),
            ));
        }
        Ok(Self {
            name,
            is_switch,
            value: input.parse()?,
        })
    }
}

impl MacroInput {
    fn expand(self) -> TokenStream {
        let Self {
            krate,
            text,
            recipe,
            bindings,
        } = self;
        let warnings = recipe.warnings().into_iter().map(|warning| {
            let first_token = text.tokens_at(warning.span()).into_iter().next();
            warn(
                first_token.map_or_else(Span::call_site, |token| token.span()),
                &describe(&warning),
            )
        });
        let canonical = recipe.to_string();
        let names = bindings.iter().map(|binding| &binding.name);
        let values = bindings.iter().map(
            |ParamBinding {
                 is_switch, value, ..
             }| {
                let variant = if *is_switch {
                    quote!(Switch)
                } else {
                    quote!(Number)
                };
                let value = keep_grouping(value.to_token_stream());
                quote!(#krate::ParamValue::#variant(#value))
            },
        );
        // Items are not hygienic, so they stay in a block that the caller's expressions are not in.
        quote! {
            #krate::__private::CallSite::recipe(
                {
                    #(#warnings)*
                    static SITE: #krate::__private::CallSite =
                        #krate::__private::CallSite::new(#canonical, &[#(#names),*]);
                    &SITE
                },
                &[#(#values),*],
            )
        }
    }
}

/// rustc ignores the invisible brackets around another macro's `$expr` once they have passed
/// through a procedural macro, so those that matter become parentheses.
fn keep_grouping(tokens: TokenStream) -> TokenStream {
    let regroup = |token| {
        let TokenTree::Group(group) = token else {
            return token;
        };
        let binds_loosely = group.delimiter() == Delimiter::None
            && matches!(
                syn::parse2(group.stream()),
                Ok(Expr::Binary(_)
                    | Expr::Unary(_)
                    | Expr::Cast(_)
                    | Expr::Range(_)
                    | Expr::Reference(_))
            );
        let delimiter = if binds_loosely {
            Delimiter::Parenthesis
        } else {
            group.delimiter()
        };
        let mut regrouped = Group::new(delimiter, keep_grouping(group.stream()));
        if !binds_loosely {
            regrouped.set_span(group.span());
        }
        regrouped.into()
    };
    tokens.into_iter().map(regroup).collect()
}

fn describe(diagnostic: &Diagnostic) -> String {
    match diagnostic.help() {
        Some(help) => format!("{}\nhelp: {help}", diagnostic.message()),
        None => diagnostic.message().to_owned(),
    }
}

/// On stable Rust, a macro can warn only by using something deprecated.
fn warn(span: Span, note: &str) -> TokenStream {
    let usage = quote_spanned!(span=> recipe_warning(););
    quote!({
        #[deprecated(note = #note)]
        fn recipe_warning() {}
        #usage
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(element: &str) -> Option<String> {
        let tokens = format!("narrowcast recipe r {{ format: e4m3, element: {element} }}")
            .parse()
            .unwrap();
        read(tokens).err().map(|error| error.to_string())
    }

    #[test]
    fn tokens_have_the_limits_of_text() {
        let nested =
            |depth: usize| refusal(&format!("{}x{}", "(".repeat(depth), ")".repeat(depth)));
        assert_eq!(nested(128), None);
        for depth in [129, 50_000] {
            assert!(
                nested(depth)
                    .unwrap()
                    .starts_with("expressions nest at most 64 deep")
            );
        }
        let long = format!("min({})", format!("{},", "a".repeat(200)).repeat(6000));
        assert_eq!(
            refusal(&long).unwrap(),
            "a recipe has at most 1048576 bytes"
        );
    }
}
