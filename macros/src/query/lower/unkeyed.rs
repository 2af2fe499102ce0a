//! The clauses that need no key: `let`, `where`, `for`, event times and sort orders.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::{Expr, Ident};

use super::code::{checked, local, mentions, method};
use super::keyed::borrowed;
use super::lowering::Lowering;
use super::segment::{Fused, Segment};
use crate::query::ast::{Kind, Order, Step, conjuncts};
use crate::query::scope::{Scope, binds};
use crate::query::uses::Uses;

impl Lowering<'_> {
    /// `watermark` or `event_time`. The time is read from the borrowed row if it can be. If clauses
    /// wait, or the expression has a `?`, it is computed first and put beside the row.
    pub(super) fn time(
        &mut self,
        step: &Step,
        scope: &Scope,
        time: &Expr,
        delay: &Option<TokenStream>,
    ) {
        let (span, row) = (step.keyword.span(), local("row"));
        let typed = checked("event_time", borrowed(time), time);
        let fallible = mentions(time.to_token_stream(), &|token| token.to_string() == "?");
        let read = if self.rows.fused.is_empty() && !fallible {
            let view = self.view(&self.rows.pattern, &self.rows.bound, &row, &Uses::of(time));
            self.closure(quote!(#row), quote!(#view #typed))
        } else {
            self.beside(typed, scope)
        };
        let name = if delay.is_some() { "watermark" } else { "event_time" };
        self.call(span, name, quote!(#read, #delay));
    }

    pub(super) fn arrival_time(&mut self, step: &Step, scope: &Scope, name: &Option<Ident>) {
        self.materialize(&scope.before, &scope.carried, false);
        let Some(name) = name else {
            return self.call(step.keyword.span(), "arrival_time", quote!());
        };
        self.call(step.keyword.span(), "with_arrival_time", quote!());
        let (time, pattern) = (local("time"), &self.rows.pattern);
        self.rows.pattern = quote!((#time, #pattern));
        self.rows.fused.push(Fused::Statement(quote!(let #name = #time;)));
    }

    /// Makes a step of the clauses that wait, if `next` cannot run in one closure with them.
    ///
    /// The stateless clauses around an `.await` are part of its call, so their names need not be rows.
    /// But each item of a `for` gets a call of its own, and a call's limits are for no later `.await`.
    pub(super) fn end_calls(&mut self, scope: &Scope, next: &Step) {
        let Segment { calls, has_loop, .. } = &self.rows;
        let ends = match next.kind {
            Kind::Let(_, Some(_)) => *has_loop || calls.as_ref().is_some_and(|it| !it.is_empty()),
            Kind::Let(..) | Kind::Where(_) | Kind::For(..) | Kind::Select(..) => false,
            _ => calls.is_some(),
        };
        if ends {
            self.materialize(&scope.after, &scope.live, false);
        }
    }

    /// The tuple that rows are sorted by.
    pub(super) fn rank(&self, orders: &[Order]) -> TokenStream {
        let penstock = self.penstock;
        let parts = orders.iter().map(|Order { by, descending }| {
            let direction = method(if *descending { "desc" } else { "asc" }, by.span());
            let by = checked("sort_key", quote!((#by).to_owned()), by);
            quote!(#penstock::aggregate::#direction(#by))
        });
        quote!((#(#parts,)*))
    }

    /// Adds a `let`, `where` or `for` to the clauses that wait.
    pub(super) fn stateless(&mut self, step: &Step, scope: &Scope) {
        let rows = &mut self.rows;
        match &step.kind {
            Kind::Let(statement, limits) => {
                rows.fused.push(Fused::Statement(quote!(#statement)));
                rows.calls =
                    limits.as_ref().map(|limits| limits.methods.clone()).or(rows.calls.take());
            }
            Kind::For(pattern, items) => {
                rows.has_loop = true;
                rows.outside_loop = scope.before.iter().map(|name| name.ident.clone()).collect();
                rows.fused.push(Fused::Block(quote!(for #pattern in (#items))));
            }
            Kind::Where(test) => {
                rows.fused.extend(conjuncts(test).into_iter().map(|part| match part {
                    Expr::Let(syn::ExprLet { pat, expr, .. }) => {
                        Fused::Block(quote!(if let #pat = (#expr)))
                    }
                    part => Fused::Block(quote!(if (#part))),
                }))
            }
            _ => unreachable!("only stateless steps come here"),
        }
        let rebound = binds(&step.kind);
        rows.outside_loop.retain(|name| rebound.iter().all(|new| new.ident != *name));
    }
}
