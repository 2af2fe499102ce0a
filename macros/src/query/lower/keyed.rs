//! The steps that key their rows.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, Ident, Index, Pat};

use super::carry::Carried;
use super::{Fused, Lowering, Segment, local, method};
use crate::query::ast::{Aggregate, Join, Memory, Step, Top, Within};
use crate::query::scope::Scope;
use crate::query::uses::{Name, Uses, bound_by};

/// One part as itself, and any other number as a tuple.
fn tuple(parts: impl IntoIterator<Item = TokenStream>) -> TokenStream {
    match &parts.into_iter().collect::<Vec<_>>()[..] {
        [only] => only.clone(),
        parts => quote!((#(#parts),*)),
    }
}

fn borrowed(value: &Expr) -> TokenStream {
    match value {
        Expr::Path(_) | Expr::Field(_) | Expr::MethodCall(_) | Expr::Call(_) => {
            quote_spanned!(value.span()=> &#value)
        }
        _ => {
            let parenthesized = quote!((#value));
            quote_spanned!(value.span()=> &#parenthesized)
        }
    }
}

impl Lowering<'_> {
    /// The call that applies the waiting clauses and keys their rows. The key is encoded first, so
    /// that the value can then move what the key borrowed.
    fn keyed(
        &self,
        key: impl IntoIterator<Item = TokenStream>,
        value: &TokenStream,
    ) -> TokenStream {
        let (key, out, slot) = (tuple(key), local("out"), local("slot"));
        let each =
            self.fused(&self.rows, quote!(let #slot = #out.with_key(#key); #slot.push(#value);));
        quote!(.group_by_with(#each))
    }

    /// The call for `late into`, whose rows are the values, or their part at `part`.
    fn late(sink: Option<&Expr>, part: Option<usize>) -> Option<TokenStream> {
        let (value, part) = (local("value"), part.map(Index::from).into_iter());
        sink.map(|sink| quote!(.late_into_with(|#value| #value #(.#part)*, #sink)))
    }

    /// The call for the step's `window`. A session's gap that is of the row goes into `values`.
    fn window(step: &Step, scope: &Scope, values: &mut Vec<TokenStream>) -> Option<TokenStream> {
        let window = step.window.as_ref()?;
        let (span, windows) = (window.keyword.span(), &window.windows);
        let of_row = |gap: &&Expr| Uses::of(gap).among(&scope.before, true).iter().next().is_some();
        let Some(gap) = window.gap.as_ref().filter(of_row) else {
            return Some(quote_spanned!(span=> .window(#windows)));
        };
        let (value, part, call) =
            (local("value"), Index::from(values.len()), method("session_by", span));
        values.push(quote!(#gap));
        Some(quote!(.#call(|#value| #value.#part)))
    }

    fn argument(&self, Aggregate { arguments, condition, .. }: &Aggregate) -> TokenStream {
        let penstock = self.penstock;
        let parts = arguments
            .iter()
            .map(borrowed)
            .map(|argument| quote!(#penstock::aggregate::Arg::of(#argument)));
        let argument = parts
            .reduce(|all, next| quote!(#all.zip(#next)))
            .unwrap_or(quote!(#penstock::aggregate::Arg::of(&())));
        let Some(condition) = condition else { return argument };
        quote!(#penstock::aggregate::Arg::filtered(
            if (#condition) { ::core::option::Option::Some(#argument) } else { ::core::option::Option::None }
        ))
    }

    pub(super) fn aggregate(&mut self, step: &Step, scope: &Scope, all: &[Aggregate]) {
        let mut values: Vec<_> = all.iter().map(|each| self.argument(each)).collect();
        let window = Self::window(step, scope, &mut values);
        let late = Self::late(step.late.first(), Some(values.len()));
        if late.is_some() {
            values.push(self.carry(&scope.before, &scope.carried, true).value);
        }
        let keyed =
            self.keyed(step.keys.iter().map(|(_, key)| borrowed(key)), &quote!((#(#values,)*)));
        let value = local("value");
        let columns = all.iter().enumerate().map(|(at, Aggregate { name, aggregator, .. })| {
            let (label, part) = (name.to_string(), Index::from(at));
            quote!(.agg(#label, #aggregator, |#value| ::core::clone::Clone::clone(&#value.#part)))
        });
        let (keys, results) = (
            tuple(step.keys.iter().map(|(name, _)| quote!(#name))),
            all.iter().map(|each| &each.name),
        );
        let (grouping, groups) = match (&step.window, step.keys.is_empty()) {
            (Some(crate::query::ast::Window { keyword, .. }), _) => {
                (window, quote!(#keys, #keyword,))
            }
            (None, false) => (None, quote!(#keys,)),
            (None, true) => (Some(quote!(.overall())), quote!()),
        };
        self.rows.outside_loop.clear();
        let Carried { value: row, pattern, names } = self.carry(&scope.after, &scope.live, false);
        self.chain(
            quote!(#keyed #late #grouping #(#columns)* .select(|#groups (#(#results,)*)| #row)),
        );
        self.restart(pattern, &names);
    }

    pub(super) fn distinct(&mut self, step: &Step, scope: &Scope, by: &[Expr], memory: &Memory) {
        let Carried { value, pattern, names } =
            self.carry(&scope.before, &scope.carried, !step.late.is_empty());
        let span = step.keyword.span();
        let keyed = match by {
            [] => self.keyed(
                scope
                    .before
                    .iter()
                    .map(|Name { ident, .. }| quote_spanned!(ident.span()=> &#ident)),
                &value,
            ),
            by => self.keyed(by.iter().map(borrowed), &value),
        };
        let call = match memory {
            Memory::Always => quote_spanned!(span=> .distinct()),
            Memory::Watermark => quote_spanned!(span=> .distinct_within_watermark()),
            Memory::For(duration) => quote_spanned!(span=> .distinct_within(#duration)),
        };
        let late = Self::late(step.late.first(), None);
        self.chain(quote!(#keyed #late #call));
        self.restart(pattern, &names);
    }

    pub(super) fn process(&mut self, step: &Step, scope: &Scope, pattern: &Pat, processor: &Expr) {
        let value = match &step.keep {
            Some(paths) => tuple(paths.iter().map(|path| quote!(#path.to_owned()))),
            None if scope.before.len() == 1 => {
                self.carry(&scope.before, &scope.carried, false).value
            }
            None => tuple(scope.before.iter().map(|Name { ident, .. }| quote!(#ident.to_owned()))),
        };
        let (keyed, late) = (
            self.keyed(step.keys.iter().map(|(_, key)| borrowed(key)), &value),
            Self::late(step.late.first(), None),
        );
        let call = quote_spanned!(step.keyword.span()=> .process(#processor));
        self.chain(quote!(#keyed #late #call));
        self.rows = Segment::matching(self.rows.dataset.clone(), pattern);
    }

    pub(super) fn top(&mut self, step: &Step, scope: &Scope, Top { count, by, ties, per }: &Top) {
        let (penstock, span, row) = (self.penstock, step.keyword.span(), local("value"));
        let mut values = vec![self.rank(by)];
        let window = Self::window(step, scope, &mut values);
        let Carried { value, pattern, names } =
            self.carry(&scope.before, &scope.carried, !step.late.is_empty());
        let (late, part) =
            (Self::late(step.late.first(), Some(values.len())), Index::from(values.len()));
        values.push(value);
        // An aggregate's rows all carry their window's last instant, which closes with the window.
        let earlier = scope.before.iter().filter(|name| window.is_none() && name.ident == "window");
        let key = earlier.map(|Name { ident, .. }| quote!(&#ident)).chain(per.iter().map(borrowed));
        let keyed = self.keyed(key, &quote!((#(#values,)*)));
        let window = window.unwrap_or_else(|| quote_spanned!(span=> .window(#penstock::window::tumbling(#penstock::time::micros(1)))));
        let call = method(if *ties { "top_with_ties" } else { "top" }, span);
        let clone = quote!(::core::clone::Clone::clone);
        self.chain(quote!(#keyed #late #window .#call(#count, |#row| (#clone(&#row.0), #clone(&#row.#part)))));
        self.restart_in_window(step, pattern, names);
    }

    /// For rows that are a window and what `pattern` matches.
    fn restart_in_window(&mut self, step: &Step, pattern: TokenStream, mut names: Vec<Name>) {
        let window = step.window.as_ref().map(|window| &window.keyword);
        names.extend(window.map(Name::new));
        let window = window.map_or(quote!(_), |window| quote!(#window));
        self.restart(quote!((#window, #pattern)), &names);
    }

    /// Keys one side of a join, as the dataset `self.rows.dataset`.
    fn side<'e>(
        &mut self,
        names: &[Name],
        scope: &Scope,
        key: impl Iterator<Item = &'e Expr>,
        late: Option<&Expr>,
    ) -> Carried {
        let carried = self.carry(names, &scope.carried, late.is_some());
        let (keyed, late) = (self.keyed(key.map(borrowed), &carried.value), Self::late(late, None));
        self.chain(quote!(#keyed #late));
        carried
    }

    pub(super) fn join(&mut self, step: &Step, scope: &Scope, join: &Join) {
        let (penstock, span, other) = (
            self.penstock,
            step.keyword.span(),
            Ident::new("other", local("other").span().located_at(join.dataset.span())),
        );
        let left = self.side(
            &scope.before,
            scope,
            join.on.iter().map(|(left, _)| left),
            step.late.first(),
        );
        let dataset = &join.dataset;
        self.statements.extend(quote!(let #other: #penstock::Dataset<_, _> = #dataset;));
        let own =
            std::mem::replace(&mut self.rows, Segment::matching(other.clone(), &join.pattern));
        let right = self.side(
            &bound_by(&join.pattern),
            scope,
            join.on.iter().map(|(_, right)| right),
            step.late.get(1),
        );
        self.rows = own;

        let (l, r, w) = (local("left"), local("right"), local("window"));
        let condition = join.condition.as_ref().map(|condition| {
            let view = |side: &Carried, row| {
                let bound: Vec<_> = side.names.iter().map(|name| name.ident.clone()).collect();
                Self::view(&side.pattern, &bound, row, &Uses::of(condition))
            };
            let (left, right) = (view(&left, &l), view(&right, &r));
            let test = self.closure(
                quote!(#l, #r),
                quote!(#left #right ::core::result::Result::Ok(#condition)),
            );
            quote!(.try_when(#test))
        });
        let (select, pair) = (method("select", span), quote!(|#l, #r| ((), (#l, #r))));
        let (within, select) =
            match (&join.within, step.window.as_ref().map(|window| &window.windows)) {
                (Within::AnyTime, _) => (None, quote!(.#select(#pair))),
                (Within::Range(span, range), _) => {
                    (Some(quote_spanned!(*span=> .within(#range))), quote!(.#select(#pair)))
                }
                (Within::Window(at), windows) => {
                    let select = method("select_with_window", span);
                    (
                        Some(quote_spanned!(*at=> .within_window(#windows))),
                        quote!(.#select(|#w, #l, #r| (#w, (#l, #r)))),
                    )
                }
            };
        let kind = &join.kind;
        let call = quote_spanned!(span=> .join(#penstock::join::#kind, #other));
        self.chain(quote!(#call #within #condition #select));

        let (mut patterns, mut names, mut unwrapping) = (Vec::new(), Vec::new(), Vec::new());
        let sides = [
            (left, l, join.left_optional(), true),
            (right, r, join.right_optional(), join.binds_right()),
        ];
        for (Carried { pattern, names: bound, .. }, whole, optional, present) in sides {
            if present && !optional {
                patterns.push(pattern);
                names.extend(bound);
                continue;
            }
            let bound: Vec<_> = bound.iter().map(|name| &name.ident).collect();
            let (some, none) = (
                quote!(::core::option::Option::Some),
                bound.iter().map(|_| quote!(::core::option::Option::None)),
            );
            unwrapping.extend(present.then(|| {
                Fused::Statement(quote!(let (#(#bound,)*) = match #whole { #some(#pattern) => (#(#some(#bound),)*), _ => (#(#none,)*) };))
            }));
            patterns.push(quote!(#whole));
        }
        self.restart_in_window(step, quote!((#(#patterns),*)), names);
        self.rows.fused.append(&mut unwrapping);
    }
}
