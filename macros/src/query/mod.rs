//! `stream_query!`: parse the clauses, work out what each step must carry, and lower to method calls.

mod ast;
mod durations;
mod habits;
mod lower;
mod parse;
mod scope;
mod steps;
mod uses;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};

/// The library, as if the user had named it at `span`. rustc widens an error in code that starts
/// with `$crate` to the whole query, so the expansion imports the crate under this name too.
fn library(span: Span) -> Ident {
    Ident::new("__penstock", span)
}

/// The spans of the first and the last of `tokens`. Stable Rust cannot join them into one.
fn ends(tokens: &impl ToTokens) -> (Span, Span) {
    let mut spans = tokens.to_token_stream().into_iter().map(|token| token.span());
    let first = spans.next().unwrap_or_else(Span::call_site);
    (first, spans.last().unwrap_or(first))
}

pub(crate) fn expand(input: TokenStream) -> TokenStream {
    let mut tokens = input.into_iter();
    let penstock: TokenStream = tokens.by_ref().take(1).collect();
    let lowered = parse::query(tokens.skip(1).collect(), &penstock).and_then(|query| {
        let (used, scopes) = scope::analyze(&query)?;
        durations::rewrite(lower::query(&query, &used, &scopes, &penstock))
    });
    // Each error is an expression, so the query has no type and causes no further errors.
    lowered.unwrap_or_else(|errors| {
        let errors = errors.into_iter().map(|error| {
            let message = error.to_string();
            quote_spanned!(error.span()=> ::core::compile_error!(#message))
        });
        quote!({ #(#errors);* })
    })
}
