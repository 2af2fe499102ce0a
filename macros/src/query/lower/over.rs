//! `over`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::Index;

use super::carry::Carried;
use super::code::{checked, local};
use super::keyed::key;
use super::lowering::Lowering;
use super::segment::Fused;
use crate::query::ast::{Aggregate, Step};
use crate::query::scope::Scope;

impl Lowering<'_> {
    /// The value that waits for the watermark has each column's argument, the keys whose names are used
    /// later, and what the step carries.
    pub(super) fn over(
        &mut self,
        step: &Step,
        scope: &Scope,
        all: &[Aggregate],
        frame: &TokenStream,
    ) {
        let (span, value, new) = (step.keyword.span(), local("value"), local("new"));
        let arguments = Vec::from_iter(all.iter().map(|each| self.argument(each)));
        let named =
            Vec::from_iter(step.keys.iter().filter(|(name, _)| scope.live.get(name).is_some()));
        let keys = named.iter().map(|(_, key)| checked("row", quote!((#key).to_owned()), key));
        let Carried { value: carried, pattern, names } =
            self.carry(&scope.before, &scope.carried, !step.late.is_empty());
        let keyed = self.keyed(
            step.keys.iter().map(|(_, value)| key(value)),
            &quote!(((#(#arguments,)*), (#(#keys,)*), #carried)),
        );
        let late = Self::late(step.late.first(), Some(2));
        self.chain(quote!(#keyed #late));
        self.call(span, "over", frame.clone());
        for (at, each @ Aggregate { name, aggregator, .. }) in all.iter().enumerate() {
            let (label, part) = (name.to_string(), Index::from(at));
            let argument = quote!(|#value| ::core::clone::Clone::clone(&(#value.0).#part));
            match each.is_lag() {
                true => self.call(name.span(), "lag", quote!(#aggregator, #argument)),
                false => self.call(name.span(), "agg", quote!(#label, #aggregator, #argument)),
            }
        }
        let columns = Vec::from_iter(all.iter().map(|each| &each.name));
        let live = Vec::from_iter(columns.iter().filter(|name| scope.live.get(name).is_some()));
        let row = quote!(|#value, (#(#columns,)*)| ((#value.1, (#(#live,)*)), #value.2));
        self.call(span, "select", row);
        // The new names may shadow some that the step carries for its late rows.
        self.restart(quote!((#new, #pattern)), &names);
        let keys = named.iter().map(|(name, _)| name);
        self.rows.fused.push(Fused::Statement(quote!(let ((#(#keys,)*), (#(#live,)*)) = #new;)));
    }
}
