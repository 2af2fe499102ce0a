//! The small parsers that all clauses are made of.

use proc_macro2::{Span, TokenTree};
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{Error, Expr, Ident, Result, Token};

/// Takes the next token if it is `word`.
pub(super) fn eat(input: ParseStream<'_>, word: &str) -> Option<Ident> {
    input.fork().call(Ident::parse_any).ok().filter(|next| next == word)?;
    input.call(Ident::parse_any).ok()
}

/// Takes `word`, or fails with the advice `how`.
pub(super) fn expect(input: ParseStream<'_>, word: &str, how: &str) -> Result<Ident> {
    eat(input, word).ok_or_else(|| Error::new(input.span(), format!("expected `{word}`: {how}")))
}

/// One or more of `item`, with commas between them and perhaps after the last.
pub(super) fn list<T>(
    input: ParseStream<'_>,
    item: impl Fn(ParseStream<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    let mut items = vec![item(input)?];
    while input.parse::<Option<Token![,]>>()?.is_some() && !input.is_empty() {
        items.push(item(input)?);
    }
    Ok(items)
}

/// The rest of the clause as an expression. One that ends in a dot is being typed: it is passed on
/// as it is, so that an editor can complete it.
pub(super) fn rest(input: ParseStream<'_>) -> Result<Expr> {
    match input.cursor().token_stream().into_iter().last() {
        Some(TokenTree::Punct(last)) if last.as_char() == '.' => input.parse().map(Expr::Verbatim),
        _ => input.parse(),
    }
}

/// The error for what is left over, at `span`, after a whole clause.
pub(super) fn unended(keyword: &Ident, span: Span) -> Error {
    Error::new(span, format!("the `{keyword}` clause should end before this: is a `;` missing?"))
}
