//! The steps that key their rows.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, Ident, Index};

use super::carry::Carried;
use super::code::{checked, local, spanning};
use super::lowering::Lowering;
use super::segment::{Fused, Segment};
use crate::query::ast::{Aggregate, Join, Memory, Process, Step, Window, Within};
use crate::query::scope::{Scope, setting_of_row};
use crate::query::spans::library;
use crate::query::uses::{Name, Uses, bound_by};

/// One part as itself, and any other number as a tuple.
fn tuple(parts: impl IntoIterator<Item = TokenStream>) -> TokenStream {
    match &parts.into_iter().collect::<Vec<_>>()[..] {
        [only] => only.clone(),
        parts => quote!((#(#parts),*)),
    }
}

pub(super) fn borrowed(value: &Expr) -> TokenStream {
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

/// One part of a key.
pub(super) fn key(value: &Expr) -> TokenStream {
    checked("key", borrowed(value), value)
}

/// A name in scope, as a part of the key of the clause at `keyword`.
fn named_key(Name { ident, .. }: &Name, keyword: &Ident) -> TokenStream {
    checked("key", quote!(&#ident), keyword)
}

/// A call that a rule can refuse.
pub(super) struct Call {
    /// The user's word for it, which a refusal underlines.
    pub word: Span,
    pub method: &'static str,
    pub arguments: TokenStream,
}

impl Lowering<'_> {
    /// The call that applies the waiting clauses and keys their rows. The key is encoded first, so
    /// that the value can then move what the key borrowed.
    pub(super) fn keyed(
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
    pub(super) fn late(sink: Option<&Expr>, part: Option<usize>) -> Option<TokenStream> {
        let (value, part) = (local("value"), part.map(Index::from).into_iter());
        sink.map(|sink| quote!(.late_into_with(|#value| #value #(.#part)*, #sink)))
    }

    /// The call for the step's `window`. A gap or a zone that is of the row goes into `values`.
    pub(super) fn window(
        step: &Step,
        scope: &Scope,
        values: &mut Vec<TokenStream>,
    ) -> Option<Call> {
        let window = step.window.as_ref()?;
        let (word, windows) = (window.keyword.span(), &window.windows);
        let Some(setting) = setting_of_row(window, scope) else {
            return Some(Call { word, method: "window", arguments: windows.clone() });
        };
        let (value, part) = (local("value"), Index::from(values.len()));
        let Some(period) = &window.period else {
            values.push(quote!(#setting));
            return Some(Call {
                word,
                method: "session_by",
                arguments: quote!(|#value| #value.#part),
            });
        };
        values.push(checked("zone", borrowed(setting), setting));
        let arguments = quote!(#period, |#value| #value.#part.as_str());
        Some(Call { word, method: "calendar_by", arguments })
    }

    /// What an aggregate takes from a row: its arguments, checked and copied, if its `if` holds.
    pub(super) fn argument(&self, aggregate: &Aggregate) -> TokenStream {
        let Aggregate { arguments, condition, check, .. } = aggregate;
        let penstock = self.penstock;
        let parts = (1..).zip(arguments).map(|(count, written)| {
            let argument = checked("argument", borrowed(written), written);
            let argument = quote!(#penstock::aggregate::Arg::of(#argument));
            match check {
                Some(check) if count == arguments.len() => checked(check, argument, written),
                _ => argument,
            }
        });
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
            self.keyed(step.keys.iter().map(|(_, value)| key(value)), &quote!((#(#values,)*)));
        let value = local("value");
        self.chain(quote!(#keyed #late));
        match window {
            Some(Call { word, method, arguments }) => self.call(word, method, arguments),
            None if step.keys.is_empty() => self.chain(quote!(.overall())),
            None => {}
        }
        for (at, Aggregate { name, aggregator, was, .. }) in all.iter().enumerate() {
            let (label, part) = (name.to_string(), Index::from(at));
            let argument = quote!(|#value| ::core::clone::Clone::clone(&#value.#part));
            self.call(name.span(), "agg", quote!(#label, #aggregator, #argument));
            was.iter().for_each(|before| self.chain(quote!(.was(#before))));
        }
        let (keys, results) = (
            tuple(step.keys.iter().map(|(name, _)| quote!(#name))),
            all.iter().map(|each| &each.name),
        );
        let groups = match &step.window {
            Some(Window { keyword, .. }) => quote!(#keys, #keyword,),
            None if step.keys.is_empty() => quote!(),
            None => quote!(#keys,),
        };
        self.rows.outside_loop.clear();
        let Carried { value: row, pattern, names } = self.carry(&scope.after, &scope.live, false);
        self.call(step.keyword.span(), "select", quote!(|#groups (#(#results,)*)| #row));
        self.restart(pattern, &names);
    }

    pub(super) fn distinct(&mut self, step: &Step, scope: &Scope, by: &[Expr], memory: &Memory) {
        let Carried { value, pattern, names } =
            self.carry(&scope.before, &scope.carried, !step.late.is_empty());
        let span = step.keyword.span();
        let keyed = match by {
            [] => {
                self.keyed(scope.before.iter().map(|name| named_key(name, &step.keyword)), &value)
            }
            by => self.keyed(by.iter().map(key), &value),
        };
        let late = Self::late(step.late.first(), None);
        self.chain(quote!(#keyed #late));
        match memory {
            Memory::Always => self.call(span, "distinct", quote!()),
            Memory::Watermark => self.call(span, "distinct_within_watermark", quote!()),
            Memory::For(duration) => self.call(span, "distinct_within", duration.clone()),
        }
        self.restart(pattern, &names);
    }

    pub(super) fn process(&mut self, step: &Step, scope: &Scope, process: &Process) {
        let Process { pattern, processor, in_time_order, first_state } = process;
        let value = match &step.keep {
            Some(paths) => tuple(paths.iter().map(|path| quote!(#path.to_owned()))),
            None if scope.before.len() == 1 => {
                self.carry(&scope.before, &scope.carried, false).value
            }
            None => tuple(scope.before.iter().map(|Name { ident, .. }| quote!(#ident.to_owned()))),
        };
        let (keyed, late) = (
            self.keyed(step.keys.iter().map(|(_, value)| key(value)), &value),
            Self::late(step.late.first(), None),
        );
        self.chain(quote!(#keyed #late));
        first_state
            .iter()
            .for_each(|table| self.call(table.span(), "starting_from", quote!(#table)));
        let method = if *in_time_order { "process_in_time_order" } else { "process" };
        self.call(step.keyword.span(), method, quote!(#processor));
        self.rows = Segment::matching(self.rows.dataset.clone(), pattern);
    }

    /// For rows that are a window and what `pattern` matches.
    pub(super) fn restart_in_window(
        &mut self,
        step: &Step,
        pattern: TokenStream,
        mut names: Vec<Name>,
    ) {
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
        parts: impl Iterator<Item = &'e Expr>,
        late: Option<&Expr>,
    ) -> Carried {
        let carried = self.carry(names, &scope.carried, late.is_some());
        let (keyed, late) = (self.keyed(parts.map(key), &carried.value), Self::late(late, None));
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
                self.view(&side.pattern, &bound, row, &Uses::of(condition))
            };
            let (left, right) = (view(&left, &l), view(&right, &r));
            let test = self.closure(
                quote!(#l, #r),
                quote!(#left #right ::core::result::Result::Ok(#condition)),
            );
            quote!(.try_when(#test))
        });
        let (kind, library) = (&join.kind, library(span));
        let other = spanning(quote!(#other), join.on_ends);
        self.call(span, "join", quote_spanned!(span=> #library::join::#kind, #other));
        match (&join.within, &step.window) {
            (Within::Range(word, range), _) => self.call(*word, "within", range.clone()),
            (Within::Window(word), Some(window)) => {
                let why = "both sides of a join must agree on their windows, so those cannot depend on the row";
                let windows = match setting_of_row(window, scope) {
                    Some(setting) => syn::Error::new_spanned(setting, why).to_compile_error(),
                    None => window.windows.clone(),
                };
                self.call(*word, "within_window", windows);
            }
            _ => {}
        }
        if let Some(condition) = condition {
            self.chain(condition);
        }
        match &join.within {
            Within::AsOf(word, None) => self.call(*word, "as_of", quote!()),
            Within::AsOf(word, Some(age)) => self.call(*word, "as_of_within", age.clone()),
            _ => {}
        }
        match join.within {
            Within::Window(_) => {
                self.call(span, "select_with_window", quote!(|#w, #l, #r| (#w, (#l, #r))));
            }
            _ => self.call(span, "select", quote!(|#l, #r| ((), (#l, #r)))),
        }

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
