//! Writes a query as calls of `Dataset`'s methods.
//!
//! Stateless clauses are not lowered one by one. They wait, and become the body of the closure of
//! the next step that needs one, where their names are ordinary locals.

mod carry;
mod code;
mod keyed;
mod lineage;
mod lowering;
mod over;
mod ranked;
mod segment;
mod unkeyed;
mod words;

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::Pat;

use self::code::{checked, local, spanning};
use self::lowering::Lowering;
use self::segment::Segment;
use self::words::Words;
use super::ast::{Kind, Query, Row, Step};
use super::scope::Scope;
use super::spans::{ends, library};
use super::uses::{Uses, bound_by};

impl Lowering<'_> {
    fn step(&mut self, step: &Step, scope: &Scope) {
        let span = step.keyword.span();
        self.dropped.clone_from(&scope.dropped);
        match &step.kind {
            Kind::Let(..) | Kind::Where(_) | Kind::For(..) => self.stateless(step, scope),
            Kind::Time(time, delay) => self.time(step, scope, time, delay),
            Kind::ArrivalTime(name) => self.arrival_time(step, scope, name),
            Kind::Union(other) => {
                self.materialize(&scope.before, &scope.carried, false);
                self.call(span, "union", quote!(#other));
            }
            Kind::OrderBy(orders) => {
                let rank = self.beside(self.rank(orders), scope);
                self.call(span, "order_by", rank);
            }
            Kind::Limit(rows) => {
                // With no step between them, a plan can see that a sort needs only its first rows.
                if !self.rows.fused.is_empty() {
                    self.materialize(&scope.before, &scope.carried, false);
                }
                self.call(span, "limit", quote!(#rows));
            }
            Kind::Select(pattern, row) => {
                let value = match row {
                    Row::Value(value) => checked("row", self.selected(value), value),
                    Row::Record(fields) => self.record(fields),
                };
                self.map(value);
                self.rows = Segment::matching(
                    self.rows.dataset.clone(),
                    pattern.as_ref().unwrap_or(&syn::parse_quote!(_)),
                );
            }
            Kind::Join(join) => self.join(step, scope, join),
            Kind::Distinct(by, memory) => self.distinct(step, scope, by, memory),
            Kind::Aggregate(all) => self.aggregate(step, scope, all),
            Kind::Over(all, frame) => self.over(step, scope, all, frame),
            Kind::Process(process) => self.process(step, scope, process),
            Kind::Latest(latest) => self.latest(step, scope, latest),
            Kind::Top(top) => self.top(step, scope, top),
        }
        if let Some(name) = &step.name {
            self.chain(quote!(.name(#name)));
        }
        step.was.iter().for_each(|before| self.chain(quote!(.was(#before))));
        let words = self.words.of(step, scope);
        self.describe(words);
    }

    /// Tells the last step what it means, so that a checkpoint can refuse an edit that changes that.
    fn describe(&mut self, words: Vec<(String, String)>) {
        if !words.is_empty() {
            let words = words.iter().map(|(aspect, text)| quote!((#aspect, #text)));
            self.chain(quote!(.means(&[#(#words),*])));
        }
    }
}

/// The whole expansion. `used` is what the query reads of the names that `from` binds.
pub(super) fn query(
    query: &Query,
    used: &Uses,
    scopes: &[Scope],
    penstock: &TokenStream,
) -> TokenStream {
    let ((pattern, source), dataset) = (&query.from, local("dataset"));
    let values = query
        .with
        .iter()
        .filter_map(|(name, value)| value.as_ref().map(|value| quote!(let #name = #value;)));
    let mut lowering = Lowering {
        penstock,
        with: query.with.iter().map(|(name, _)| name).collect(),
        items: Vec::new(),
        statements: quote!(#(#values)* let #dataset: #penstock::Dataset<_, _> = #source;),
        rows: Segment::matching(dataset.clone(), pattern),
        dropped: Vec::new(),
        words: Words::starting_with(pattern),
    };
    if let Pat::Ident(syn::PatIdent { ident, subpat: None, .. }) = pattern
        && used.get(ident).is_none_or(|row| !row.whole)
        && !query.steps.is_empty()
    {
        let fields = used.get(ident).into_iter().flat_map(|row| row.fields.iter());
        let fields = fields.map(|field| syn::ext::IdentExt::unraw(&field.ident).to_string());
        let fields: Vec<_> = fields.collect();
        if fields.is_empty() {
            // The rows' type may still be unknown here, and then cannot be asked about `Deref`.
            lowering.chain(quote!(.using_only(&[])));
        } else {
            let at = used.get(ident).and_then(|row| row.fields.iter().next());
            let check =
                syn::Ident::new("has_fields", at.map_or(ident.span(), |it| it.ident.span()));
            lowering.statements.extend(quote!({
                use #penstock::__private::fields::{Named as _, Opaque as _, Other as _};
                (&&&#penstock::__private::fields::Rows(&#dataset)).#check();
            }));
            let known = quote!(#penstock::__private::Reads(&#dataset).only(&[#(#fields),*]));
            lowering
                .statements
                .extend(quote!(let #dataset = #penstock::__private::using_only(#known, #dataset);));
        }
    }
    for (at, (step, scope)) in query.steps.iter().zip(scopes).enumerate() {
        lowering.step(step, scope);
        query.steps.get(at + 1).into_iter().for_each(|next| lowering.end_calls(scope, next));
    }
    if !matches!(query.steps.last(), Some(Step { kind: Kind::Select(None, _), .. })) {
        let names = scopes.last().map_or_else(|| bound_by(pattern), |scope| scope.after.clone());
        lowering.materialize(&names, &Uses::whole(&names), true);
        let words = lowering.words.waiting();
        lowering.describe(words);
    }
    if let Some((first, _)) = query.tail.first() {
        lowering.call(first.span(), "write_stream", quote!());
    }
    // What a sink must take depends on the mode.
    let (modes, others): (Vec<_>, Vec<_>) =
        query.tail.iter().partition(|(method, _)| method == "output_mode");
    for (method, argument) in modes.into_iter().chain(others) {
        lowering.call(method.span(), &method.to_string(), argument.clone());
    }
    let Lowering { items, statements, .. } = lowering;
    // Names are bound again after each step, used or not.
    let alias = library(Span::call_site());
    let block = quote!({
        #[allow(unused_variables, unused_mut, unused_imports, unused_qualifications)]
        let #dataset = {
            use #penstock::__private::{CarryOwned as _, ReadsOwnFields as _, Typed as _, ViewBorrowed as _, serde as __serde};
            use #penstock::WriteStream as _;
            use #penstock as #alias;
            #(#items)*
            #statements
            #dataset
        };
        #dataset
    });
    // What `start` refuses is in the tail, so that is what it should underline.
    match query.tail.first().zip(query.tail.last()) {
        Some(((first, _), (_, last))) => spanning(block, (first.span(), ends(last).1)),
        None => block,
    }
}
