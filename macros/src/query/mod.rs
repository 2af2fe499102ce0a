//! `stream_query!`: parse the clauses, work out what each step must carry, and lower to method calls.

mod ast;
mod calls;
mod clause;
mod durations;
mod habits;
mod lower;
mod parse;
mod scope;
mod spans;
mod steps;
mod syntax;
mod uses;

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};

/// `input` is the path of the library, a separator, and then the user's query.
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
