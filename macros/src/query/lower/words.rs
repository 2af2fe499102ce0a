//! Puts a step's expressions into words, for `Dataset::means`.
//!
//! Checkpoints keep these words, so their spelling is part of the format. It depends on the tokens
//! alone, and not on how they were spaced or on what the rows are called.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Expr, Pat};

use super::lineage::{Lineage, Lineages};
use crate::query::ast::{Aggregate, Join, Kind, Row, Step, conjuncts};
use crate::query::scope::{Scope, setting_of_row};
use crate::query::uses::{Name, bound_by};

pub(super) struct Words {
    lineages: Lineages,
    /// The words for the row of each join so far.
    joined: Vec<String>,
    /// The stateless clauses since the last step that was described.
    clauses: Vec<String>,
}

impl Words {
    pub fn starting_with(row: &Pat) -> Self {
        let lineages = Lineages::starting_with(row, Lineage::Place("row".to_owned()));
        Self { lineages, joined: Vec::new(), clauses: Vec::new() }
    }

    fn list<'a>(&self, parts: impl IntoIterator<Item = &'a Expr>) -> String {
        let parts = Vec::from_iter(parts.into_iter().map(|part| (part, self.lineages.words(part))));
        // Two parts that come from one field are spelt as written, or they could be swapped unseen.
        let spell = |(part, words): &(&Expr, String)| {
            let is_alone = parts.iter().filter(|(_, other)| other == words).count() == 1;
            if is_alone { words.clone() } else { Lineages::default().spell(part) }
        };
        Vec::from_iter(parts.iter().map(spell)).join(", ")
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

    fn condition(&self, test: Option<&Expr>) -> String {
        test.map_or_else(|| "none".to_owned(), |test| self.lineages.spell(test))
    }

    /// The name whose value a step stores, if it is just one. Several are stored under their names.
    fn stored(&self, aspect: &str, names: &[Name], scope: &Scope) -> Option<(String, String)> {
        let stored =
            names.iter().map(|name| &name.ident).filter(|name| scope.carried.get(name).is_some());
        let [name] = Vec::from_iter(stored)[..] else { return None };
        // A record is stored by the names of its fields, and so it may gain others.
        let is_record = matches!(self.lineages.get(&name.to_string()), Some(Lineage::Fields(_)));
        (!is_record).then(|| (aspect.to_owned(), self.lineages.spell(name)))
    }

    /// The words of a step, by aspect. Stateless clauses wait for the step that applies them.
    pub fn of(&mut self, step: &Step, scope: &Scope) -> Vec<(String, String)> {
        let words = self.of_kind(step, scope);
        self.rebind(step);
        words
    }

    /// Notes the lineages of the names that a step binds.
    fn rebind(&mut self, step: &Step) {
        let lineages = &mut self.lineages;
        match &step.kind {
            Kind::Let(local, _) => {
                let value = local.init.as_ref().map(|init| lineages.of(&init.expr));
                lineages.bind(&local.pat, value.unwrap_or(Lineage::Reads(String::new())));
            }
            Kind::Where(test) => {
                for part in conjuncts(test) {
                    if let Expr::Let(test) = part {
                        lineages.bind(&test.pat, lineages.of(&test.expr));
                    }
                }
            }
            Kind::For(pattern, items) => lineages.bind(pattern, lineages.computed(items)),
            Kind::Select(Some(pattern), row) => {
                let lineage = match row {
                    Row::Value(value) => lineages.of(value),
                    Row::Record(fields) => lineages
                        .of_record(fields.iter().map(|(name, value)| (name.to_string(), value))),
                };
                *lineages = Lineages::starting_with(pattern, lineage);
            }
            Kind::Process(process) => {
                *lineages =
                    Lineages::starting_with(&process.pattern, Lineage::Place("output".to_owned()));
            }
            Kind::ArrivalTime(Some(name)) => {
                lineages.set(name, Lineage::Place("arrival_time".to_owned()))
            }
            Kind::Over(all, _) => {
                let keys = step.keys.iter().map(|(name, key)| (name, self.lineages.words(key)));
                let columns = all.iter().map(|each| (&each.name, self.aggregate(each).1));
                for (name, words) in Vec::from_iter(keys.chain(columns)) {
                    self.lineages.set(name, Lineage::Place(words));
                }
            }
            Kind::Aggregate(_) => {
                let before = std::mem::take(lineages);
                for (name, key) in &step.keys {
                    lineages.set(name, Lineage::Place(before.words(key)));
                }
            }
            Kind::Join(join) => self.bind_joined(join),
            _ => {}
        }
    }

    /// A joined row is known by what it is looked up with, so joins may be added and reordered.
    fn bind_joined(&mut self, join: &Join) {
        let keys = self.list(join.on.iter().map(|(left, _)| left)).replace(", ", ",");
        let mut words = format!("joined({keys})");
        if self.joined.contains(&words) {
            words = format!("{}({keys})", Lineages::default().spell(&join.pattern));
        }
        self.joined.push(words.clone());
        self.lineages.bind(&join.pattern, Lineage::Place(words));
    }

    fn of_kind(&mut self, step: &Step, scope: &Scope) -> Vec<(String, String)> {
        let one = |aspect: &str, text| (aspect.to_owned(), text);
        let keys = step.keys.iter().map(|(_, key)| key);
        let mut words = Vec::new();
        match &step.kind {
            Kind::Let(local, _) => return self.wait(quote!(#local)),
            Kind::Where(test) => return self.wait(quote!(where #test)),
            Kind::For(pattern, items) => return self.wait(quote!(for #pattern in #items)),
            Kind::Select(_, Row::Value(value)) => drop(self.wait(quote!(select #value))),
            Kind::Select(_, Row::Record(fields)) => {
                let fields = fields.iter().map(|(name, value)| quote!(#name: #value));
                self.wait(quote!(select { #(#fields),* }));
            }
            Kind::Latest(latest) => {
                words.push(one("key", self.list(&latest.by)));
                words.push(one("order", self.list(latest.order.iter().map(|order| &order.by))));
                words.push(one("what deletes a row", self.condition(latest.deletes.as_ref())));
                words.extend(self.stored("stored value", &scope.before, scope));
            }
            Kind::Time(time, _) => words.push(one("event time", self.list([time]))),
            Kind::Aggregate(all) => {
                words.push(one("key", self.list(keys)));
                words.extend(all.iter().map(|each| self.aggregate(each)));
            }
            Kind::Over(all, _) => {
                let columns = Vec::from_iter(all.iter().map(|each| self.aggregate(each).1));
                words.push(one("key", self.list(keys)));
                words.push(one("columns", columns.join("; ")));
                words.extend(self.stored("stored value", &scope.before, scope));
            }
            Kind::Process(..) => words.push(one("key", self.list(keys))),
            Kind::Distinct(by, _) if by.is_empty() => {
                let names = scope.before.iter().map(|name| self.lineages.spell(&name.ident));
                words.push(one("key", Vec::from_iter(names).join(", ")));
            }
            Kind::Distinct(by, _) => words.push(one("key", self.list(by))),
            Kind::Top(top) => {
                words.push(one("key", self.list(&top.per)));
                words.push(one("rank", self.list(top.by.iter().map(|order| &order.by))));
                words.extend(self.stored("stored value", &scope.before, scope));
            }
            Kind::Join(join) => {
                words.push(one("left key", self.list(join.on.iter().map(|(left, _)| left))));
                words.extend(self.stored("stored left value", &scope.before, scope));
                join.condition.iter().for_each(|condition| drop(self.wait(quote!(if #condition))));
                words.push(one("condition", self.condition(join.condition.as_ref())));
                // The right side sees only its own row.
                let right = Self::starting_with(&join.pattern);
                words.push(one("right key", right.list(join.on.iter().map(|(_, right)| right))));
                words.extend(right.stored("stored right value", &bound_by(&join.pattern), scope));
            }
            _ => {}
        }
        let calendar = step.window.as_ref().filter(|window| window.period.is_some());
        let zone = calendar.and_then(|window| setting_of_row(window, scope));
        words.extend(zone.map(|zone| one("time zone", self.list([zone]))));
        words.extend(self.waiting());
        words
    }

    fn wait(&mut self, clause: TokenStream) -> Vec<(String, String)> {
        self.clauses.push(self.lineages.spell(clause));
        Vec::new()
    }

    /// Takes the words of the clauses that wait.
    pub fn waiting(&mut self) -> Vec<(String, String)> {
        let clauses = std::mem::take(&mut self.clauses);
        Vec::from_iter((!clauses.is_empty()).then(|| ("clauses".to_owned(), clauses.join("; "))))
    }
}
