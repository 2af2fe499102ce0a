//! A `let` that awaits something, and the limits that may follow its value.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{quote, quote_spanned};
use syn::parse::{ParseStream, Parser};
use syn::visit::{self, Visit};
use syn::{Error, Expr, Ident, Local, Result, Stmt};

use super::ast::{Kind, Limits};
use super::durations::Duration;
use super::syntax::{eat, unended};

/// The first `.await` of an expression that is in no `async` block or closure of its own.
pub(super) fn first_await(expr: &Expr) -> Option<Span> {
    struct Finder(Option<Span>);
    impl Visit<'_> for Finder {
        fn visit_expr(&mut self, expr: &Expr) {
            match expr {
                Expr::Await(found) => self.0 = self.0.or(Some(found.await_token.span)),
                Expr::Async(_) | Expr::Closure(_) => {}
                Expr::Macro(call) => self.0 = self.0.or(in_tokens(call.mac.tokens.clone())),
                _ => visit::visit_expr(self, expr),
            }
        }

        fn visit_item(&mut self, _: &syn::Item) {}

        fn visit_stmt_macro(&mut self, call: &syn::StmtMacro) {
            self.0 = self.0.or(in_tokens(call.mac.tokens.clone()));
        }
    }
    let mut finder = Finder(None);
    finder.visit_expr(expr);
    finder.0
}

fn in_tokens(tokens: TokenStream) -> Option<Span> {
    tokens.into_iter().find_map(|token| match token {
        TokenTree::Ident(word) if word == "await" => Some(word.span()),
        TokenTree::Group(group) => in_tokens(group.stream()),
        _ => None,
    })
}

fn statement(keyword: &Ident, rest: &[TokenTree]) -> Result<Box<Local>> {
    let reworded = |error: Error| match &*error.to_string() {
        "expected `;`" => unended(keyword, error.span()),
        _ => error,
    };
    match syn::parse2(quote!(#keyword #(#rest)*;)).map_err(reworded)? {
        Stmt::Local(local) if local.init.is_some() => Ok(Box::new(local)),
        _ => Err(Error::new(keyword.span(), "write `let <name> = <value>`")),
    }
}

fn limits(input: ParseStream<'_>) -> Result<Limits> {
    let mut methods = TokenStream::new();
    while !input.is_empty() {
        if let Some(word) = eat(input, "concurrency") {
            let calls: Expr = input.parse()?;
            if quote!(#calls).to_string() == "0" {
                return Err(Error::new_spanned(calls, "the concurrency must be at least 1"));
            }
            methods.extend(quote_spanned!(word.span()=> .#word(#calls)));
        } else if let Some(word) = eat(input, "timeout") {
            let limit = Duration::parse(input)?.positive("a timeout")?.tokens;
            methods.extend(quote_spanned!(word.span()=> .#word(#limit)));
        } else {
            return Err(input.error("write `.await [concurrency <calls>] [timeout <duration>];`"));
        }
    }
    Ok(Limits { methods })
}

/// What follows the word `let`.
pub(super) fn local(keyword: &Ident, input: ParseStream<'_>) -> Result<Kind> {
    let tokens = Vec::from_iter(input.parse::<TokenStream>()?);
    // Either word may be a name in the value too. It starts the limits if the value is whole before it.
    let is_limit = |at: &usize| matches!(&tokens[*at], TokenTree::Ident(word) if word == "concurrency" || word == "timeout");
    let with_limits = |at| Some((statement(keyword, &tokens[..at]).ok()?, &tokens[at..]));
    let (local, rest) = match (0..tokens.len()).filter(is_limit).find_map(with_limits) {
        Some(parts) => parts,
        None => (statement(keyword, &tokens)?, &[][..]),
    };
    let awaits = local.init.as_ref().is_some_and(|init| first_await(&init.expr).is_some());
    if let Some(word) = rest.first().filter(|_| !awaits) {
        return Err(Error::new(
            word.span(),
            format!("`{word}` is for a value with an `.await` in it"),
        ));
    }
    let limits = awaits.then(|| limits.parse2(rest.iter().cloned().collect()));
    Ok(Kind::Let(local, limits.transpose()?))
}
