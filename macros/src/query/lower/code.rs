//! Pieces of generated code whose spans decide what an error underlines.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};

use crate::query::spans::{ends, library};

/// A local of the generated code, which no user's expression can see.
pub(super) fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// A method, at the user's word that asks for it, so that a refusal underlines that word.
pub(super) fn method(name: &str, span: Span) -> Ident {
    Ident::new(name, span)
}

/// Passes `value` through one of the library's checks, whose refusal underlines `written`.
pub(super) fn checked(check: &str, value: TokenStream, written: &impl ToTokens) -> TokenStream {
    let (first, last) = ends(written);
    let (penstock, check) = (library(first), Ident::new(check, last));
    let module = quote_spanned!(first=> #penstock::__private);
    let argument = spanning(value, (first, last));
    quote_spanned!(last=> #module::#check(#argument))
}

/// `value`, as an expression that reaches from `first` to `last` of the user's tokens.
pub(super) fn spanning(value: TokenStream, (first, last): (Span, Span)) -> TokenStream {
    let (head, argument) =
        (quote_spanned!(first=> ::core::convert::identity), quote_spanned!(last=> (#value)));
    quote!(#head #argument)
}

/// Whether any token passes `test`, at any depth of brackets.
pub(super) fn mentions(tokens: TokenStream, test: &impl Fn(&TokenTree) -> bool) -> bool {
    tokens.into_iter().any(|token| match &token {
        TokenTree::Group(group) => mentions(group.stream(), test),
        token => test(token),
    })
}
