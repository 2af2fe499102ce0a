//! Spans for generated code, chosen so that an error underlines the user's own words.

use proc_macro2::{Ident, Span};
use quote::ToTokens;

/// The library, as if the user had named it at `span`. rustc widens an error in code that starts
/// with `$crate` to the whole query, so the expansion imports the crate under this name too.
pub(super) fn library(span: Span) -> Ident {
    Ident::new("__penstock", span)
}

/// The spans of the first and the last of `tokens`. Stable Rust cannot join them into one.
pub(super) fn ends(tokens: &impl ToTokens) -> (Span, Span) {
    let mut spans = tokens.to_token_stream().into_iter().map(|token| token.span());
    let first = spans.next().unwrap_or_else(Span::call_site);
    (first, spans.last().unwrap_or(first))
}
