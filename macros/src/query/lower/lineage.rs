//! Spells an expression by where its values come from, and not by what they are called.
//!
//! A name that holds a field, or is the only one computed from it, is spelt as that field, such as
//! `row.cents`. Any other is spelt with what it reads, such as `price(row.cents,row.fee)`. So a
//! formula may be edited, as any stateless step may, but it cannot come to read something else
//! unseen.

use std::collections::BTreeSet;

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Expr, Ident, Pat};

use crate::query::uses::{bound_by, names_in_format};

/// The methods that give the same value in another wrapping.
const COPIES: [&str; 7] = ["clone", "to_owned", "cloned", "copied", "as_ref", "as_str", "as_deref"];

/// Words can double with each `let` that reads two others, so longer ones become a hash.
const MAX_READS_BYTES: usize = 200;

/// Which fields of the query's input a value comes from.
#[derive(Clone)]
pub(super) enum Lineage {
    /// A row or a part of one, in words to which a field's name can be added, such as `row.user`.
    Place(String),
    /// What a value that has no name yet is computed from.
    Reads(String),
    /// The one field that a value is computed from, and the value's name.
    OneField { field: String, name: String },
    /// A record or a tuple that the query has put together.
    Fields(Vec<(String, Lineage)>),
}

impl Lineage {
    fn words(&self) -> String {
        match self {
            Self::Place(words) | Self::OneField { field: words, .. } => words.clone(),
            Self::Reads(reads) => format!("({reads})"),
            Self::Fields(fields) => {
                let fields = fields.iter().map(|(name, part)| format!("{name}:{}", part.words()));
                format!("{{{}}}", Vec::from_iter(fields).join(","))
            }
        }
    }

    fn named(self, name: &str) -> Self {
        match self {
            Self::Reads(field) if field.contains('.') && !field.contains(',') => {
                Self::OneField { field, name: name.to_owned() }
            }
            Self::Reads(reads) => Self::Place(format!("{name}({reads})")),
            other => other,
        }
    }

    /// Has values that are computed from the same field, as a year and a month are, keep their names.
    fn tell_apart<'a>(
        all: impl Iterator<Item = &'a mut Self>,
        computed: &mut BTreeSet<(String, String)>,
    ) {
        let all = Vec::from_iter(all);
        for lineage in &all {
            if let Self::OneField { field, name } = lineage {
                computed.insert((field.clone(), name.clone()));
            }
        }
        for lineage in all {
            if let Self::OneField { field, name } = lineage
                && computed.iter().any(|(same, other)| same == field && other != name)
            {
                *lineage = Self::Place(format!("{name}({field})"));
            }
        }
    }

    fn field(&self, name: &str) -> Self {
        let own = match self {
            Self::Place(_) | Self::OneField { .. } => None,
            Self::Reads(_) => Some(self),
            Self::Fields(fields) => fields.iter().find(|(own, _)| own == name).map(|own| &own.1),
        };
        own.cloned().unwrap_or_else(|| Self::Place(format!("{}.{name}", self.words())))
    }
}

/// The lineages of the names in scope. Any other name is spelt as it is.
#[derive(Default)]
pub(super) struct Lineages {
    /// In the order of their binding, so a later one shadows an earlier one.
    names: Vec<(Ident, Lineage)>,
    /// Each field that a value has been computed from, with that value's name.
    computed: BTreeSet<(String, String)>,
}

/// Some tokens in words, and the lineages that they read, in order.
#[derive(Default)]
struct Spelling {
    text: String,
    reads: Vec<String>,
}

impl Spelling {
    fn push(&mut self, word: &str) {
        let is_word = |c: char| c.is_alphanumeric() || "_\"'".contains(c);
        self.text.extend(self.text.ends_with(is_word).then_some(' '));
        self.text.push_str(word);
    }

    fn read(&mut self, lineage: &Lineage) {
        let words = lineage.words();
        self.push(&words);
        if !self.reads.contains(&words) {
            self.reads.push(words);
        }
    }
}

fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted)
}

/// Whether these tokens make a method of the name before them.
fn starts_call(tokens: &[TokenTree]) -> bool {
    match tokens {
        [TokenTree::Group(group), ..] => group.delimiter() == Delimiter::Parenthesis,
        [first, ..] => is_punct(first, ':'),
        [] => false,
    }
}

/// FNV-1a, which no release of Rust can change.
fn hash(text: &str) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}

fn text(tokens: &impl ToTokens) -> String {
    tokens.to_token_stream().to_string()
}

impl Lineages {
    pub fn starting_with(pattern: &Pat, lineage: Lineage) -> Self {
        let mut lineages = Self::default();
        lineages.bind(pattern, lineage);
        lineages
    }

    pub fn get(&self, name: &str) -> Option<&Lineage> {
        self.names.iter().rfind(|(own, _)| own == name).map(|(_, lineage)| lineage)
    }

    pub fn set(&mut self, name: &Ident, lineage: Lineage) {
        self.names.push((name.clone(), lineage.named(&name.to_string())));
        Lineage::tell_apart(self.names.iter_mut().map(|(_, lineage)| lineage), &mut self.computed);
    }

    /// Gives each name in `pattern` its part of `lineage`.
    pub fn bind(&mut self, pattern: &Pat, lineage: Lineage) {
        match pattern {
            Pat::Ident(name) if name.subpat.is_none() => self.set(&name.ident, lineage),
            Pat::Type(inner) => self.bind(&inner.pat, lineage),
            Pat::Paren(inner) => self.bind(&inner.pat, lineage),
            Pat::Reference(inner) => self.bind(&inner.pat, lineage),
            Pat::TupleStruct(some) if some.path.is_ident("Some") && some.elems.len() == 1 => {
                self.bind(&some.elems[0], lineage);
            }
            Pat::Struct(record) => {
                for field in &record.fields {
                    self.bind(&field.pat, lineage.field(&text(&field.member)));
                }
            }
            Pat::Tuple(syn::PatTuple { elems, .. })
            | Pat::TupleStruct(syn::PatTupleStruct { elems, .. })
                if elems.iter().rev().skip(1).all(|part| !matches!(part, Pat::Rest(_))) =>
            {
                for (at, part) in elems.iter().enumerate() {
                    self.bind(part, lineage.field(&at.to_string()));
                }
            }
            _ => {
                for name in bound_by(pattern) {
                    self.set(&name.ident, Lineage::Reads(lineage.words()));
                }
            }
        }
    }

    /// The lineage of a value that is only taken from a name, with nothing computed.
    fn copied(&self, value: &Expr) -> Option<Lineage> {
        match value {
            Expr::Path(path) => self.get(&path.path.get_ident()?.to_string()).cloned(),
            Expr::Field(field) => Some(self.copied(&field.base)?.field(&text(&field.member))),
            Expr::Group(inner) => self.copied(&inner.expr),
            Expr::Paren(inner) => self.copied(&inner.expr),
            Expr::Reference(inner) => self.copied(&inner.expr),
            Expr::Unary(inner) if matches!(inner.op, syn::UnOp::Deref(_)) => {
                self.copied(&inner.expr)
            }
            Expr::MethodCall(call) if COPIES.iter().any(|copy| call.method == copy) => {
                self.copied(&call.receiver)
            }
            _ => None,
        }
    }

    pub fn of(&self, value: &Expr) -> Lineage {
        match value {
            Expr::Struct(record) if record.rest.is_none() => {
                self.of_record(record.fields.iter().map(|field| (text(&field.member), &field.expr)))
            }
            Expr::Tuple(tuple) => {
                let parts = tuple.elems.iter().enumerate();
                Lineage::Fields(parts.map(|(at, part)| (at.to_string(), self.of(part))).collect())
            }
            _ => self.copied(value).unwrap_or_else(|| self.computed(value)),
        }
    }

    pub fn of_record<'a>(&self, fields: impl Iterator<Item = (String, &'a Expr)>) -> Lineage {
        let field = |(name, value): (String, _)| (name.clone(), self.of(value).named(&name));
        let mut fields = Vec::from_iter(fields.map(field));
        Lineage::tell_apart(fields.iter_mut().map(|(_, lineage)| lineage), &mut BTreeSet::new());
        Lineage::Fields(fields)
    }

    pub fn computed(&self, value: &Expr) -> Lineage {
        let mut spelling = Spelling::default();
        self.spell_into(value.to_token_stream(), &mut spelling);
        let reads = spelling.reads.join(",");
        let is_short = reads.len() <= MAX_READS_BYTES;
        Lineage::Reads(if is_short { reads } else { format!("#{:x}", hash(&reads)) })
    }

    /// The words for an expression, with all of its own formula.
    pub fn words(&self, value: &Expr) -> String {
        self.copied(value).map_or_else(|| self.spell(value), |lineage| lineage.words())
    }

    pub fn spell(&self, tokens: impl ToTokens) -> String {
        let mut spelling = Spelling::default();
        self.spell_into(tokens.into_token_stream(), &mut spelling);
        spelling.text
    }

    fn spell_into(&self, tokens: TokenStream, out: &mut Spelling) {
        let tokens = Vec::from_iter(tokens);
        let mut rest = &tokens[..];
        while let [token, after @ ..] = rest {
            rest = after;
            match token {
                TokenTree::Group(group) => {
                    let (open, close) = match group.delimiter() {
                        Delimiter::Parenthesis => ("(", ")"),
                        Delimiter::Bracket => ("[", "]"),
                        Delimiter::Brace => ("{", "}"),
                        Delimiter::None => ("", ""),
                    };
                    out.text.push_str(open);
                    self.spell_into(group.stream(), out);
                    out.text.push_str(close);
                }
                TokenTree::Punct(punct) => out.text.push(punct.as_char()),
                TokenTree::Literal(literal) => {
                    let literal = literal.to_string();
                    out.push(&literal);
                    let names = names_in_format(&literal);
                    names.iter().filter_map(|name| self.get(name)).for_each(|own| out.read(own));
                }
                TokenTree::Ident(name) => rest = self.spell_name(&name.to_string(), rest, out),
            }
        }
    }

    /// Spells a name and the fields that follow it, and gives the tokens after those.
    fn spell_name<'a>(
        &self,
        name: &str,
        mut rest: &'a [TokenTree],
        out: &mut Spelling,
    ) -> &'a [TokenTree] {
        let is_member = out.text.ends_with('.') && !out.text.ends_with("..");
        let is_label = rest.first().is_some_and(|next| is_punct(next, ':'));
        let Some(mut lineage) = self.get(name).filter(|_| !is_member && !is_label).cloned() else {
            out.push(name);
            return rest;
        };
        while let [dot, field @ (TokenTree::Ident(_) | TokenTree::Literal(_)), after @ ..] = rest
            && is_punct(dot, '.')
            && !starts_call(after)
        {
            (lineage, rest) = (lineage.field(&field.to_string()), after);
        }
        out.read(&lineage);
        rest
    }
}
