//! Takes names across a step: packs what is needed of them into an owned value, and unpacks it.
//!
//! A name of which only some fields are needed becomes a struct with just those fields, so later
//! expressions read as they were written, and state stores each value under its name.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Expr, Ident};

use super::code::{checked, local};
use super::lowering::Lowering;
use crate::query::scope::Scope;
use crate::query::uses::{Name, Use, Uses, path_of};

/// Some names, packed into one value.
pub(super) struct Carried {
    /// The expression that packs them.
    pub value: TokenStream,
    /// The pattern that unpacks them.
    pub pattern: TokenStream,
    /// What the pattern binds.
    pub names: Vec<Name>,
}

impl Lowering<'_> {
    /// Declares a struct that is generic in each field. One that users will see is a `record`, with
    /// more traits.
    fn declare(&mut self, fields: &[&Ident], record: bool) -> Ident {
        let (name, penstock) = (
            format_ident!(
                "{}{}",
                if record { "QueryRow" } else { "QueryFields" },
                self.items.len()
            ),
            self.penstock,
        );
        let types: Vec<_> = (0..fields.len()).map(|at| format_ident!("T{at}")).collect();
        let record = record.then(
            || quote!(#[derive(Debug, PartialEq, #penstock::Record)] #[record(crate = #penstock)]),
        );
        self.items.push(quote! {
            #[derive(Clone, __serde::Serialize, __serde::Deserialize)]
            #[serde(crate = "__serde")]
            #record
            struct #name<#(#types),*> { #(#fields: #types),* }
        });
        name
    }

    /// The value itself, or a copy of what it refers to.
    pub(super) fn owned(&self, value: &impl quote::ToTokens) -> TokenStream {
        let penstock = self.penstock;
        quote!(#penstock::__private::Carry((#value).__typed()).carry())
    }

    /// What `select` makes of `value`. A name or a field from outside a `for` is copied.
    pub(super) fn selected(&self, value: &Expr) -> TokenStream {
        match path_of(value) {
            Some(path) if self.rows.outside_loop.contains(path[0]) => quote!(#value.to_owned()),
            _ => self.owned(value),
        }
    }

    /// `select { .. }`.
    pub(super) fn record(&mut self, fields: &[(Ident, Expr)]) -> TokenStream {
        let names: Vec<_> = fields.iter().map(|(name, _)| name).collect();
        let values: Vec<_> = fields.iter().map(|(_, value)| self.selected(value)).collect();
        let record = self.declare(&names, true);
        quote!(#record { #(#names: #values),* })
    }

    /// A copy of what is `used` of `place`.
    fn copy(&mut self, place: TokenStream, used: &Use, record: bool) -> TokenStream {
        if used.whole {
            return checked("row", quote!(#place.to_owned()), &used.ident);
        }
        let fields: Vec<_> = used.fields.iter().map(|field| &field.ident).collect();
        let values: Vec<_> = used
            .fields
            .iter()
            .zip(&fields)
            .map(|(used, field)| self.copy(quote!(#place.#field), used, record))
            .collect();
        let name = self.declare(&fields, record);
        quote!(#name { #(#fields: #values),* })
    }

    /// Packs what is `used` of `names`. One name is packed as itself.
    pub(super) fn carry(&mut self, names: &[Name], used: &Uses, record: bool) -> Carried {
        let names: Vec<_> =
            names.iter().filter(|name| used.get(&name.ident).is_some()).cloned().collect();
        let idents: Vec<_> = names.iter().map(|name| &name.ident).collect();
        let packed: Vec<_> = (0..names.len()).map(|at| local(&format!("packed{at}"))).collect();
        // A name may borrow from an earlier one, so copies come first, and moves go last to first.
        let (mut copies, mut moves) = (Vec::new(), Vec::new());
        for (ident, packed) in idents.iter().zip(&packed) {
            let used = used.get(ident).expect("only used names are left");
            if used.whole && !self.rows.outside_loop.contains(ident) {
                let value = checked("row", self.owned(ident), ident);
                moves.insert(0, quote!(let #packed = #value;));
            } else {
                let value = self.copy(quote!(#ident), used, record);
                copies.push(quote!(let #packed = #value;));
            }
        }
        let (value, pattern) = match (&idents[..], &packed[..]) {
            ([], _) => {
                let penstock = self.penstock;
                let value = if record { quote!(()) } else { quote!(#penstock::__private::Nothing) };
                return Carried { value, pattern: quote!(_), names };
            }
            ([ident], [packed]) => (quote!(#packed), quote!(#ident)),
            _ => {
                let name = self.declare(&idents, record);
                (quote!(#name { #(#idents: #packed),* }), quote!(#name { #(#idents),* }))
            }
        };
        Carried { value: quote!({ #(#copies)* #(#moves)* #value }), pattern, names }
    }

    /// Makes what is `used` of `names` the row, unless it is already.
    pub(super) fn materialize(&mut self, names: &[Name], used: &Uses, as_record: bool) {
        let as_it_is = matches!(names, [only] if only.ident == self.rows.pattern.to_string());
        if !(as_it_is && self.rows.fused.is_empty()) {
            let carried = self.carry(names, used, as_record);
            self.map(carried.value);
            self.restart(carried.pattern, &carried.names);
        }
    }

    /// Makes the row a pair of `first` and what the step carries, and gives the closure that reads
    /// `first`.
    pub(super) fn beside(&mut self, first: TokenStream, scope: &Scope) -> TokenStream {
        let Carried { value, pattern, names } = self.carry(&scope.before, &scope.carried, false);
        self.map(quote!((#first, #value)));
        self.restart(quote!((_, #pattern)), &names);
        let row = local("row");
        quote!(|#row| ::core::clone::Clone::clone(&#row.0))
    }
}
