//! Writes a query as calls of `Dataset`'s methods.
//!
//! Stateless clauses are not lowered one by one. They wait, and become the body of the closure of
//! the next step that needs one, where their names are ordinary locals.

mod carry;
mod keyed;
mod origins;
mod words;

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, Ident, Pat};

use self::words::Words;
use super::ast::{Kind, Order, Query, Row, Step};
use super::scope::{Scope, binds};
use super::steps::conjuncts;
use super::uses::{Name, Uses, bound_by};
use super::{ends, library};

/// A local of the generated code, which no user's expression can see.
fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// A method, at the user's word that asks for it, so that a refusal underlines that word.
fn method(name: &str, span: Span) -> Ident {
    Ident::new(name, span)
}

/// Passes `value` through one of the library's checks, whose refusal underlines `written`.
fn checked(check: &str, value: TokenStream, written: &impl ToTokens) -> TokenStream {
    let (first, last) = ends(written);
    let (penstock, check) = (library(first), Ident::new(check, last));
    let module = quote_spanned!(first=> #penstock::__private);
    let argument = spanning(value, (first, last));
    quote_spanned!(last=> #module::#check(#argument))
}

/// `value`, as an expression that reaches from `first` to `last` of the user's tokens.
fn spanning(value: TokenStream, (first, last): (Span, Span)) -> TokenStream {
    let (head, argument) =
        (quote_spanned!(first=> ::core::convert::identity), quote_spanned!(last=> (#value)));
    quote!(#head #argument)
}

/// A waiting clause.
enum Fused {
    Statement(TokenStream),
    /// The head of an `if` or a `for`, whose block is all that follows.
    Block(TokenStream),
}

/// The dataset so far, and the clauses that wait to be applied to its rows.
struct Segment {
    dataset: Ident,
    /// Takes a row apart.
    pattern: TokenStream,
    /// The names in `pattern`.
    bound: Vec<Ident>,
    fused: Vec<Fused>,
    /// The names that were bound outside a `for` that is waiting, and so cannot be moved.
    outside_loop: Vec<Ident>,
}

impl Segment {
    fn new(dataset: Ident, pattern: TokenStream, names: &[Name]) -> Self {
        let mutable = names.iter().filter(|name| name.mutable);
        let fused = mutable
            .map(|Name { ident, .. }| Fused::Statement(quote!(let mut #ident = #ident;)))
            .collect();
        let bound = names.iter().map(|name| name.ident.clone()).collect();
        Self { dataset, pattern, bound, fused, outside_loop: Vec::new() }
    }

    fn matching(dataset: Ident, pattern: &Pat) -> Self {
        if let Pat::Ident(syn::PatIdent { ident, by_ref: None, subpat: None, .. }) = pattern {
            return Self::new(dataset, quote!(#ident), &bound_by(pattern));
        }
        let whole = local("whole");
        Self {
            fused: vec![Fused::Statement(quote!(let #pattern = #whole;))],
            ..Self::new(dataset, quote!(#whole), &[])
        }
    }
}

struct Lowering<'a> {
    penstock: &'a TokenStream,
    with: Vec<&'a Ident>,
    /// Generated structs.
    items: Vec<TokenStream>,
    statements: TokenStream,
    rows: Segment,
    dropped: Vec<Ident>,
    words: Words,
}

fn mentions(tokens: TokenStream, test: &impl Fn(&TokenTree) -> bool) -> bool {
    tokens.into_iter().any(|token| match &token {
        TokenTree::Group(group) => mentions(group.stream(), test),
        token => test(token),
    })
}

impl Lowering<'_> {
    /// A `move` closure, with its own clones of the `with` values that it names.
    fn closure(&self, parameters: TokenStream, body: TokenStream) -> TokenStream {
        let named = |name: &&&Ident| {
            mentions(body.clone(), &|token| match token {
                TokenTree::Literal(text) => text.to_string().contains(&name.to_string()),
                token => token.to_string() == name.to_string(),
            })
        };
        let (with, dropped, penstock) =
            (self.with.iter().filter(named), &self.dropped, self.penstock);
        quote!({
            #(let #with = #with.clone();)*
            move |#parameters| {
                #(let #dropped = #penstock::__private::NotInScopeAfterThisStep;)*
                #body
            }
        })
    }

    /// The closure that runs a segment's clauses, and then `last` with the emitter `out`.
    fn fused(&self, segment: &Segment, last: TokenStream) -> TokenStream {
        let body = segment.fused.iter().rfold(last, |inner, clause| match clause {
            Fused::Statement(statement) => quote!(#statement #inner),
            Fused::Block(head) => quote!(#head { #inner }),
        });
        let (row, out, pattern, penstock) =
            (local("row"), local("out"), &segment.pattern, self.penstock);
        self.closure(
            quote!(#row, #out),
            quote!(let #pattern = #row; #body #penstock::__private::DONE),
        )
    }

    /// Appends method calls to the dataset.
    fn chain(&mut self, calls: TokenStream) {
        let dataset = &self.rows.dataset;
        self.statements.extend(quote!(let #dataset = #dataset #calls;));
    }

    /// Appends a call that a rule can refuse. rustc underlines the receiver of such a call, so the
    /// receiver is a name at the user's `word`.
    fn call(&mut self, word: Span, name: &str, arguments: TokenStream) {
        let (dataset, name) = (&self.rows.dataset, method(name, word));
        let receiver = Ident::new("__rows", word);
        let call = quote_spanned!(word=> #receiver.#name(#arguments));
        self.statements.extend(quote!(let #receiver = #dataset; let #dataset = #call;));
    }

    /// Applies the waiting clauses, and makes `value` the row.
    fn map(&mut self, value: TokenStream) {
        let (out, row) = (local("out"), local("value"));
        let each = self.fused(&self.rows, quote!(let #row = #value; #out.push(#row);));
        self.chain(quote!(.flat_map_with(#each)));
    }

    /// From here on a row is taken apart by `pattern`, which binds `names`.
    fn restart(&mut self, pattern: TokenStream, names: &[Name]) {
        self.rows = Segment::new(self.rows.dataset.clone(), pattern, names);
    }

    /// Makes what is `used` of `names` the row, unless it is already.
    fn materialize(&mut self, names: &[Name], used: &Uses, as_record: bool) {
        let as_it_is = matches!(names, [only] if only.ident == self.rows.pattern.to_string());
        if !(as_it_is && self.rows.fused.is_empty()) {
            let carried = self.carry(names, used, as_record);
            self.map(carried.value);
            self.restart(carried.pattern, &carried.names);
        }
    }

    /// Makes the row a pair of `first` and what the step carries, and gives the closure that reads `first`.
    fn beside(&mut self, first: TokenStream, scope: &Scope) -> TokenStream {
        let carry::Carried { value, pattern, names } =
            self.carry(&scope.before, &scope.carried, false);
        self.map(quote!((#first, #value)));
        self.restart(quote!((_, #pattern)), &names);
        let row = local("row");
        quote!(|#row| ::core::clone::Clone::clone(&#row.0))
    }

    /// Binds the names of `pattern` to a borrowed `row`: as references, or as copies where `uses` needs values.
    fn view(
        &self,
        pattern: &TokenStream,
        bound: &[Ident],
        row: &Ident,
        uses: &Uses,
    ) -> TokenStream {
        let penstock = self.penstock;
        let values = bound.iter().filter_map(|name| {
            Some(match uses.get(name).filter(|used| used.whole)?.by_value {
                true => quote!(let #name = ::core::clone::Clone::clone(#name);),
                false => quote!(let #name = #penstock::__private::View(#name).view();),
            })
        });
        quote!(let #pattern = #row; #(#values)*)
    }

    fn time(&mut self, step: &Step, scope: &Scope, time: &Expr, delay: &Option<TokenStream>) {
        let (span, row, stamp) = (step.keyword.span(), local("row"), local("time"));
        let penstock = library(span);
        let timestamp = quote_spanned!(span=> #penstock::Timestamp);
        let typed = quote!({ let #stamp: #timestamp = #time; #stamp });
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

    fn rank(&self, orders: &[Order]) -> TokenStream {
        let penstock = self.penstock;
        let parts = orders.iter().map(|Order { by, descending }| {
            let direction = method(if *descending { "desc" } else { "asc" }, by.span());
            let by = checked("sort_key", quote!((#by).to_owned()), by);
            quote!(#penstock::aggregate::#direction(#by))
        });
        quote!((#(#parts,)*))
    }

    fn stateless(&mut self, step: &Step, scope: &Scope) {
        let rows = &mut self.rows;
        match &step.kind {
            Kind::Let(statement) => rows.fused.push(Fused::Statement(quote!(#statement))),
            Kind::For(pattern, items) => {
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

    fn step(&mut self, step: &Step, scope: &Scope) {
        let span = step.keyword.span();
        self.dropped.clone_from(&scope.dropped);
        match &step.kind {
            Kind::Let(_) | Kind::Where(_) | Kind::For(..) => self.stateless(step, scope),
            Kind::Time(time, delay) => self.time(step, scope, time, delay),
            Kind::Union(other) => {
                self.materialize(&scope.before, &scope.carried, false);
                self.call(span, "union", quote!(#other));
            }
            Kind::OrderBy(orders) => {
                let rank = self.beside(self.rank(orders), scope);
                self.call(span, "order_by", rank);
            }
            Kind::Limit(rows) => {
                self.materialize(&scope.before, &scope.carried, false);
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
            Kind::Process(pattern, processor) => self.process(step, scope, pattern, processor),
            Kind::Top(top) => self.top(step, scope, top),
        }
        if let Some(name) = &step.name {
            self.chain(quote!(.name(#name)));
        }
        step.was.iter().for_each(|before| self.chain(quote!(.was(#before))));
        let words = self.words.of(step, scope);
        self.describe(words);
    }

    fn describe(&mut self, words: Vec<(String, String)>) {
        if !words.is_empty() {
            let words = words.iter().map(|(aspect, text)| quote!((#aspect, #text)));
            self.chain(quote!(.means(&[#(#words),*])));
        }
    }
}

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
            let known = quote!(#penstock::__private::Reads(&#dataset).only(&[#(#fields),*]));
            lowering
                .statements
                .extend(quote!(let #dataset = #penstock::__private::using_only(#known, #dataset);));
        }
    }
    query.steps.iter().zip(scopes).for_each(|(step, scope)| lowering.step(step, scope));
    if !matches!(query.steps.last(), Some(Step { kind: Kind::Select(None, _), .. })) {
        let names = scopes.last().map_or_else(|| bound_by(pattern), |scope| scope.after.clone());
        lowering.materialize(&names, &Uses::whole(&names), true);
        let words = lowering.words.waiting();
        lowering.describe(words);
    }
    if let Some((first, _)) = query.tail.first() {
        lowering.call(first.span(), "write_stream", quote!());
    }
    for (method, argument) in &query.tail {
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
