//! The code written so far, and the ways in which a step adds to it.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{quote, quote_spanned};
use syn::Ident;

use super::code::{local, mentions, method};
use super::segment::{Fused, Segment};
use super::words::Words;
use crate::query::uses::{Name, Uses};

pub(super) struct Lowering<'a> {
    /// The path of the library.
    pub penstock: &'a TokenStream,
    /// The names of the `with` clause.
    pub with: Vec<&'a Ident>,
    /// Generated structs.
    pub items: Vec<TokenStream>,
    /// The statements that build the dataset.
    pub statements: TokenStream,
    /// The dataset so far, and the clauses that wait.
    pub rows: Segment,
    /// The names that earlier steps have dropped. Each closure shadows them, so that none is taken
    /// for an outer variable.
    pub dropped: Vec<Ident>,
    /// Describes each step for the checkpoint.
    pub words: Words,
}

impl Lowering<'_> {
    /// A `move` closure, with its own clones of the `with` values that it names.
    pub(super) fn closure(&self, parameters: TokenStream, body: TokenStream) -> TokenStream {
        self.closure_after(quote!(move), parameters, body)
    }

    fn closure_after(
        &self,
        keywords: TokenStream,
        parameters: TokenStream,
        body: TokenStream,
    ) -> TokenStream {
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
            #keywords |#parameters| {
                #(let #dropped = #penstock::__private::NotInScopeAfterThisStep;)*
                #body
            }
        })
    }

    /// The closure that runs a segment's clauses, and then `last` with the emitter `out`.
    pub(super) fn fused(&self, segment: &Segment, last: TokenStream) -> TokenStream {
        let body = segment.fused.iter().rfold(last, |inner, clause| match clause {
            Fused::Statement(statement) => quote!(#statement #inner),
            Fused::Block(head) => quote!(#head { #inner }),
        });
        let (row, out, pattern, penstock) =
            (local("row"), local("out"), &segment.pattern, self.penstock);
        self.closure_after(
            if segment.calls.is_some() { quote!(async move) } else { quote!(move) },
            quote!(#row, #out),
            quote!(let #pattern = #row; #body #penstock::__private::DONE),
        )
    }

    /// Appends method calls to the dataset.
    pub(super) fn chain(&mut self, calls: TokenStream) {
        let dataset = &self.rows.dataset;
        self.statements.extend(quote!(let #dataset = #dataset #calls;));
    }

    /// Appends a call that a rule can refuse. rustc underlines the receiver of such a call, so the
    /// receiver is a name at the user's `word`.
    pub(super) fn call(&mut self, word: Span, name: &str, arguments: TokenStream) {
        let (dataset, name) = (&self.rows.dataset, method(name, word));
        let receiver = Ident::new("__rows", word);
        let call = quote_spanned!(word=> #receiver.#name(#arguments));
        self.statements.extend(quote!(let #receiver = #dataset; let #dataset = #call;));
    }

    /// Applies the waiting clauses, and makes `value` the row.
    pub(super) fn map(&mut self, value: TokenStream) {
        let (out, row) = (local("out"), local("value"));
        let each = self.fused(&self.rows, quote!(let #row = #value; #out.push(#row);));
        let penstock = self.penstock;
        self.chain(match &self.rows.calls {
            Some(limits) => quote!(.flat_map_async_with(#penstock::Calls::new() #limits, #each)),
            None => quote!(.flat_map_with(#each)),
        });
    }

    /// From here on a row is taken apart by `pattern`, which binds `names`.
    pub(super) fn restart(&mut self, pattern: TokenStream, names: &[Name]) {
        self.rows = Segment::new(self.rows.dataset.clone(), pattern, names);
    }

    /// Binds the names of `pattern` to a borrowed `row`: as references, or as copies where `uses`
    /// needs values.
    pub(super) fn view(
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
}
