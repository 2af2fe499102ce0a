//! The steps that pick rows by an order: `top` and `latest by`.

use quote::quote;
use syn::Index;

use super::carry::Carried;
use super::code::local;
use super::keyed::{Call, key};
use super::lowering::Lowering;
use crate::query::ast::{Latest, Step, Top};
use crate::query::scope::Scope;
use crate::query::uses::Name;

impl Lowering<'_> {
    pub(super) fn top(&mut self, step: &Step, scope: &Scope, top: &Top) {
        let Top { count, by, ties, per, rank } = top;
        let (penstock, span, row) = (self.penstock, step.keyword.span(), local("value"));
        let mut values = vec![self.rank(by)];
        let window = Self::window(step, scope, &mut values);
        let Carried { value, pattern, mut names } =
            self.carry(&scope.before, &scope.carried, !step.late.is_empty());
        let (late, part) =
            (Self::late(step.late.first(), Some(values.len())), Index::from(values.len()));
        values.push(value);
        // An aggregate's rows all carry their window's last instant, which closes with the window.
        let is_per_window = window.is_none() && scope.follows_windows;
        let earlier = scope.before.iter().filter(|name| is_per_window && name.ident == "window");
        let key = earlier.map(|Name { ident, .. }| quote!(&#ident)).chain(per.iter().map(key));
        let keyed = self.keyed(key, &quote!((#(#values,)*)));
        self.chain(quote!(#keyed #late));
        let instant = quote!(#penstock::window::tumbling(#penstock::time::micros(1)));
        let instant = Call { word: span, method: "window", arguments: instant };
        let window = window.or(is_per_window.then_some(instant));
        let has_window = window.is_some();
        window.into_iter().for_each(|it| self.call(it.word, it.method, it.arguments));

        let clone = quote!(::core::clone::Clone::clone);
        let parts = quote!(|#row| (#clone(&#row.0), #clone(&#row.#part)));
        let method = if has_window && rank.is_some() { "ranked" } else { "top" };
        let method = format!("{method}{}", if *ties { "_with_ties" } else { "" });
        self.call(span, &method, quote!(#count, #parts));
        names.extend(rank.iter().map(Name::new));
        let ranked = rank.as_ref().map_or(quote!((_, #pattern)), |rank| quote!((#rank, #pattern)));
        match has_window {
            true => {
                self.restart_in_window(step, if rank.is_some() { ranked } else { pattern }, names)
            }
            false => self.restart(ranked, &names),
        }
    }

    pub(super) fn latest(&mut self, step: &Step, scope: &Scope, latest: &Latest) {
        let (Latest { by, order, deletes }, row) = (latest, local("value"));
        let (rank, is_deleted) = (self.rank(order), deletes.iter());
        let Carried { value, pattern, names } =
            self.carry(&scope.before, &scope.carried, !step.late.is_empty());
        let keyed = self.keyed(by.iter().map(key), &quote!((#rank, (#((#is_deleted),)*), #value)));
        let late = Self::late(step.late.first(), Some(2));
        let order =
            order.first().map(|_| quote!(.order_by(|#row| ::core::clone::Clone::clone(&#row.0))));
        let deletes = deletes.as_ref().map(|_| quote!(.delete_if(|(_, (#row,), _)| *#row)));
        self.chain(quote!(#keyed #late .latest() #order #deletes));
        self.call(step.keyword.span(), "select", quote!(|#row| #row.2));
        self.restart(pattern, &names);
    }
}
