//! The stateless clauses that wait to become the body of one closure.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Ident, Pat};

use super::code::local;
use crate::query::uses::{Name, bound_by};

/// A waiting clause.
pub(super) enum Fused {
    Statement(TokenStream),
    /// The head of an `if` or a `for`, whose block is all that follows.
    Block(TokenStream),
}

/// The dataset so far, and the clauses that wait to be applied to its rows.
pub(super) struct Segment {
    /// The variable that holds the dataset.
    pub dataset: Ident,
    /// Takes a row apart.
    pub pattern: TokenStream,
    /// The names in `pattern`.
    pub bound: Vec<Ident>,
    /// The clauses that wait, in order.
    pub fused: Vec<Fused>,
    /// The names that were bound outside a `for` that is waiting, and so cannot be moved.
    pub outside_loop: Vec<Ident>,
    /// Whether a `for` is among the clauses that wait.
    pub has_loop: bool,
    /// If one of them awaits something, the methods that give the calls their limits.
    pub calls: Option<TokenStream>,
}

impl Segment {
    /// Rows that are taken apart by `pattern`, which binds `names`.
    pub fn new(dataset: Ident, pattern: TokenStream, names: &[Name]) -> Self {
        let mutable = names.iter().filter(|name| name.mutable);
        let fused = mutable
            .map(|Name { ident, .. }| Fused::Statement(quote!(let mut #ident = #ident;)))
            .collect();
        let bound = names.iter().map(|name| name.ident.clone()).collect();
        Self {
            dataset,
            pattern,
            bound,
            fused,
            outside_loop: Vec::new(),
            has_loop: false,
            calls: None,
        }
    }

    /// Rows that are taken apart by a pattern of the user's.
    pub fn matching(dataset: Ident, pattern: &Pat) -> Self {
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
