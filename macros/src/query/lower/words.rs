//! Puts a step's expressions into words, for `Dataset::means`.
//!
//! Checkpoints keep these words, so their spelling is part of the format. It depends on the tokens
//! alone, and not on how they were spaced or on what the rows are called. A name that a `let` has
//! computed from one field is spelt as that field: the `let` may be edited, but not the field.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{Expr, Ident, Pat};

use crate::query::ast::{Aggregate, Kind, Row, Step};
use crate::query::scope::{Scope, binds};
use crate::query::uses::{Name, Uses, bound_by};

#[derive(Default)]
pub(super) struct Words {
    /// The names that `from` and each `join` have given to whole rows, with the word for each.
    rows: Vec<(Ident, String)>,
    joins: usize,
    /// The names that are computed from one field, with the words for that field.
    computed: Vec<(Ident, String)>,
    /// The stateless clauses since the last step that was described.
    clauses: Vec<String>,
}

impl Words {
    pub fn starting_with(row: &Pat) -> Self {
        let mut words = Self::default();
        words.name_row(row, "row".to_owned());
        words
    }

    fn name_row(&mut self, row: &Pat, word: String) {
        if let Pat::Ident(row) = row {
            self.rows.push((row.ident.clone(), word));
        }
    }

    fn spell(&self, tokens: TokenStream, computed: &[(Ident, String)], out: &mut String) {
        let is_word = |c: char| c.is_alphanumeric() || "_\"'".contains(c);
        let mut is_member = false;
        for token in tokens {
            match &token {
                TokenTree::Group(group) => {
                    let (open, close) = match group.delimiter() {
                        Delimiter::Parenthesis => ("(", ")"),
                        Delimiter::Bracket => ("[", "]"),
                        Delimiter::Brace => ("{", "}"),
                        Delimiter::None => ("", ""),
                    };
                    out.push_str(open);
                    self.spell(group.stream(), computed, out);
                    out.push_str(close);
                }
                TokenTree::Punct(punct) => out.push(punct.as_char()),
                word => {
                    let word = word.to_string();
                    let row = self
                        .rows
                        .iter()
                        .chain(computed)
                        .rfind(|(name, _)| !is_member && *name == word);
                    out.extend(out.ends_with(is_word).then_some(' '));
                    out.push_str(row.map_or(&word, |(_, row)| row));
                }
            }
            is_member = out.ends_with('.') && !out.ends_with("..");
        }
    }

    fn list(&self, parts: impl IntoIterator<Item: ToTokens>) -> String {
        let parts: Vec<_> = parts.into_iter().map(ToTokens::into_token_stream).collect();
        let spelt = |computed| {
            let spell = |part: &TokenStream| {
                let mut text = String::new();
                self.spell(part.clone(), computed, &mut text);
                text
            };
            Vec::from_iter(parts.iter().map(spell))
        };
        // Two parts that come from one field keep their own names, or they could be swapped unseen.
        let words = spelt(&self.computed);
        let repeats = words.iter().enumerate().any(|(at, word)| words[..at].contains(word));
        if repeats { spelt(&[]) } else { words }.join(", ")
    }

    fn aggregate(
        &self,
        Aggregate { name, function, arguments, condition, .. }: &Aggregate,
    ) -> (String, String) {
        let condition =
            condition.as_ref().map(|condition| format!(" if {}", self.list([condition])));
        let (function, arguments) = (function.replace(' ', ""), self.list(arguments));
        (
            format!("aggregate {name}"),
            format!("{function}({arguments}){}", condition.unwrap_or_default()),
        )
    }

    /// The name whose value a step stores, if it is just one. Several are stored under their names.
    fn stored(&self, aspect: &str, names: &[Name], scope: &Scope) -> Option<(String, String)> {
        let stored =
            names.iter().map(|name| &name.ident).filter(|name| scope.carried.get(name).is_some());
        let stored: Vec<_> = stored.collect();
        (stored.len() == 1).then(|| (aspect.to_owned(), self.list(stored)))
    }

    /// The words of a step, by aspect. Stateless clauses wait for the step that applies them.
    pub fn of(&mut self, step: &Step, scope: &Scope) -> Vec<(String, String)> {
        let words = self.of_kind(step, scope);
        self.rebind(step, scope);
        words
    }

    fn rebind(&mut self, step: &Step, scope: &Scope) {
        let bound = binds(&step.kind);
        let value = match &step.kind {
            Kind::Let(local) => local.init.as_ref().map(|init| &*init.expr),
            Kind::Where(Expr::Let(test)) => Some(&*test.expr),
            _ => None,
        };
        let field =
            value.and_then(|value| self.only_field(&Uses::of(value).among(&scope.before, true)));
        let starts_anew =
            matches!(step.kind, Kind::Aggregate(_) | Kind::Process(..) | Kind::Select(..));
        let stays = |(name, _): &(Ident, String)| {
            !starts_anew && bound.iter().all(|new| new.ident != *name)
        };
        self.rows.retain(stays);
        self.computed.retain(stays);
        if let ([name], Some(field)) = (&bound[..], field) {
            self.computed.push((name.ident.clone(), field));
        }
    }

    /// The words for the one field that is used, if that is all.
    fn only_field(&self, mut used: &Uses) -> Option<String> {
        let mut path = Vec::new();
        while let [only] = Vec::from_iter(used.iter())[..] {
            path.push(&only.ident);
            if only.whole {
                return Some(self.list([quote!(#(#path).*)])).filter(|words| words.contains('.'));
            }
            used = &only.fields;
        }
        None
    }

    fn of_kind(&mut self, step: &Step, scope: &Scope) -> Vec<(String, String)> {
        let one = |aspect: &str, text| (aspect.to_owned(), text);
        let keys: Vec<&Expr> = step.keys.iter().map(|(_, key)| key).collect();
        let mut words = Vec::new();
        match &step.kind {
            Kind::Let(local) => return self.wait(quote!(#local)),
            Kind::Where(test) => return self.wait(quote!(where #test)),
            Kind::For(pattern, items) => return self.wait(quote!(for #pattern in #items)),
            Kind::Select(_, Row::Value(value)) => drop(self.wait(quote!(select #value))),
            Kind::Aggregate(all) => {
                words.push(one("key", self.list(keys)));
                words.extend(all.iter().map(|each| self.aggregate(each)));
            }
            Kind::Process(..) => words.push(one("key", self.list(keys))),
            Kind::Distinct(by, _) if by.is_empty() => {
                words.push(one("key", self.list(scope.before.iter().map(|name| &name.ident))));
            }
            Kind::Distinct(by, _) => words.push(one("key", self.list(by))),
            Kind::Top(top) => {
                words.push(one("key", self.list(&top.per)));
                words.push(one("rank", self.list(top.by.iter().map(|order| &order.by))));
                words.extend(self.stored("stored value", &scope.before, scope));
            }
            Kind::Join(join) => {
                self.joins += 1;
                self.name_row(&join.pattern, format!("row{}", self.joins + 1));
                words.push(one("left key", self.list(join.on.iter().map(|(left, _)| left))));
                words.extend(self.stored("stored left value", &scope.before, scope));
                // The right side sees only its own row, which an earlier join must not rename.
                let right = Self::starting_with(&join.pattern);
                words.push(one("right key", right.list(join.on.iter().map(|(_, right)| right))));
                words.extend(right.stored("stored right value", &bound_by(&join.pattern), scope));
            }
            _ => {}
        }
        words.extend(self.waiting());
        words
    }

    fn wait(&mut self, clause: TokenStream) -> Vec<(String, String)> {
        self.clauses.push(self.list([clause]));
        Vec::new()
    }

    /// Takes the words of the clauses that wait.
    pub fn waiting(&mut self) -> Vec<(String, String)> {
        let clauses = std::mem::take(&mut self.clauses);
        Vec::from_iter((!clauses.is_empty()).then(|| ("clauses".to_owned(), clauses.join("; "))))
    }
}
