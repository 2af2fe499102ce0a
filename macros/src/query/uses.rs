//! Which outer names an expression uses, and which of their fields.

use std::collections::BTreeMap;

use proc_macro2::{TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Expr, Ident, Lit, Member, Pat, Token};

/// A name that a pattern binds.
#[derive(Clone)]
pub(super) struct Name {
    pub ident: Ident,
    pub mutable: bool,
}

impl Name {
    pub fn new(ident: &Ident) -> Self {
        Self { ident: ident.clone(), mutable: false }
    }
}

pub(super) fn bound_by(pattern: &Pat) -> Vec<Name> {
    struct Binder(Vec<Name>);
    impl Visit<'_> for Binder {
        fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
            // By convention `None` or `LIMIT` in a pattern is a constant.
            let constant = pattern.ident.to_string().starts_with(char::is_uppercase);
            if !constant && self.0.iter().all(|name| name.ident != pattern.ident) {
                self.0.push(Name {
                    ident: pattern.ident.clone(),
                    mutable: pattern.mutability.is_some(),
                });
            }
            visit::visit_pat_ident(self, pattern);
        }

        fn visit_expr(&mut self, _: &Expr) {}
    }
    let mut binder = Binder(Vec::new());
    binder.visit_pat(pattern);
    binder.0
}

/// How a name or one of its fields is used.
#[derive(Clone)]
pub(super) struct Use {
    /// As it is first written.
    pub ident: Ident,
    /// All of it is needed, and not just `fields`.
    pub whole: bool,
    /// It is used as a value, where a reference would not do.
    pub by_value: bool,
    /// It was seen only among the tokens of a macro, where it may be no variable at all.
    pub guessed: bool,
    pub fields: Uses,
}

#[derive(Clone, Default)]
pub(super) struct Uses(BTreeMap<String, Use>);

impl Uses {
    pub fn of(expr: &Expr) -> Self {
        Self::of_all([expr])
    }

    pub fn of_all<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Self {
        let mut finder = Finder::default();
        for expr in exprs {
            finder.visit_expr(expr);
            finder.shadowed.clear();
        }
        finder.found
    }

    pub fn whole<'a>(names: impl IntoIterator<Item = &'a Name>) -> Self {
        let mut uses = Self::default();
        names.into_iter().for_each(|name| uses.entry(&name.ident, false).whole = true);
        uses
    }

    pub fn get(&self, name: &Ident) -> Option<&Use> {
        self.0.get(&name.unraw().to_string())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Use> {
        self.0.values()
    }

    fn entry(&mut self, ident: &Ident, guessed: bool) -> &mut Use {
        let new = || Use {
            ident: ident.clone(),
            whole: false,
            by_value: false,
            guessed,
            fields: Self::default(),
        };
        let used = self.0.entry(ident.unraw().to_string()).or_insert_with(new);
        used.guessed &= guessed;
        used
    }

    pub fn add(&mut self, other: &Self) {
        for other in other.iter() {
            let used = self.entry(&other.ident, other.guessed);
            (used.whole, used.by_value) =
                (used.whole | other.whole, used.by_value | other.by_value);
            used.fields.add(&other.fields);
        }
    }

    /// The uses of `names` alone, or with `false` of all others.
    pub fn among(&self, names: &[Name], among: bool) -> Self {
        let mut uses = self.clone();
        uses.0.retain(|_, used| {
            names.iter().any(|name| name.ident.unraw() == used.ident.unraw()) == among
        });
        uses
    }
}

/// The names in `{name}`, `{name:?}` and `{:width$}`.
pub(super) fn names_in_format(text: &str) -> Vec<String> {
    let (text, mut names) = (text.replace("{{", ""), Vec::new());
    for (hole, _) in text.split('{').skip(1).filter_map(|rest| rest.split_once('}')) {
        let (argument, spec) = hole.split_once(':').unwrap_or((hole, ""));
        let widths = spec.split_inclusive('$').filter_map(|part| part.strip_suffix('$'));
        let widths = widths
            .filter_map(|part| part.rsplit(|c: char| c != '_' && !c.is_alphanumeric()).next());
        for name in widths.map(|name| name.trim_start_matches('0')).chain([argument.trim()]) {
            names.extend(syn::parse_str::<Ident>(name).map(|name| name.unraw().to_string()));
        }
    }
    names
}

/// The name and the fields of `a.b.c`. A tuple's field ends the path.
pub(super) fn path_of(expr: &Expr) -> Option<Vec<&Ident>> {
    match expr {
        Expr::Path(path) if path.qself.is_none() => Some(vec![path.path.get_ident()?]),
        Expr::Field(syn::ExprField { base, member: Member::Named(field), .. }) => {
            path_of(base).map(|path| [path, vec![field]].concat())
        }
        Expr::Group(group) => path_of(&group.expr),
        _ => None,
    }
}

#[derive(Default)]
struct Finder {
    found: Uses,
    /// The names that the expression itself has bound at this point.
    shadowed: Vec<Ident>,
}

impl Finder {
    fn found(&mut self, path: &[&Ident], by_value: bool, guessed: bool) {
        if self.shadowed.contains(path[0]) {
            return;
        }
        let mut used = self.found.entry(path[0], guessed);
        for field in &path[1..] {
            used = used.fields.entry(field, guessed);
        }
        (used.whole, used.by_value) = (true, used.by_value | by_value);
    }

    fn place(&mut self, expr: &Expr) {
        match path_of(expr) {
            Some(path) => self.found(&path, false, false),
            None => self.visit_expr(expr),
        }
    }

    fn scoped(&mut self, visit: impl FnOnce(&mut Self)) {
        let outer = self.shadowed.len();
        visit(self);
        self.shadowed.truncate(outer);
    }

    fn format_string(&mut self, text: &syn::LitStr) {
        for name in names_in_format(&text.value()) {
            self.found(&[&Ident::new(&name, text.span())], false, false);
        }
    }

    /// Takes every word for a name, but a field's or a method's.
    fn tokens(&mut self, tokens: TokenStream) {
        let mut dots = 0;
        for token in tokens {
            match &token {
                TokenTree::Ident(word) if dots != 1 => self.found(&[word], true, true),
                TokenTree::Group(group) => self.tokens(group.stream()),
                TokenTree::Literal(literal) => {
                    if let Lit::Str(text) = Lit::new(literal.clone()) {
                        self.format_string(&text);
                    }
                }
                _ => {}
            }
            dots = if matches!(&token, TokenTree::Punct(punct) if punct.as_char() == '.') {
                dots + 1
            } else {
                0
            };
        }
    }
}

impl Visit<'_> for Finder {
    fn visit_expr(&mut self, expr: &Expr) {
        match (path_of(expr), expr) {
            (Some(path), _) => self.found(&path, true, false),
            (_, Expr::Field(field)) => self.place(&field.base),
            (_, Expr::MethodCall(call)) => {
                self.place(&call.receiver);
                call.args.iter().for_each(|argument| self.visit_expr(argument));
            }
            (_, Expr::Reference(reference)) => self.place(&reference.expr),
            (_, Expr::Let(test)) => {
                self.visit_expr(&test.expr);
                self.visit_pat(&test.pat);
            }
            (_, Expr::If(branch)) => {
                self.scoped(|finder| {
                    finder.visit_expr(&branch.cond);
                    finder.visit_block(&branch.then_branch);
                });
                branch.else_branch.iter().for_each(|(_, otherwise)| self.visit_expr(otherwise));
            }
            (_, Expr::ForLoop(each)) => {
                self.visit_expr(&each.expr);
                self.scoped(|finder| {
                    finder.visit_pat(&each.pat);
                    finder.visit_block(&each.body);
                });
            }
            (_, Expr::Closure(_) | Expr::While(_)) => {
                self.scoped(|finder| visit::visit_expr(finder, expr))
            }
            (_, Expr::Verbatim(tokens)) => self.tokens(tokens.clone()),
            _ => visit::visit_expr(self, expr),
        }
    }

    fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
        self.shadowed.push(pattern.ident.clone());
        visit::visit_pat_ident(self, pattern);
    }

    fn visit_local(&mut self, local: &syn::Local) {
        local.init.iter().for_each(|init| self.visit_local_init(init));
        self.visit_pat(&local.pat);
    }

    fn visit_block(&mut self, block: &syn::Block) {
        self.scoped(|finder| visit::visit_block(finder, block));
    }

    fn visit_arm(&mut self, arm: &syn::Arm) {
        self.scoped(|finder| visit::visit_arm(finder, arm));
    }

    fn visit_item(&mut self, _: &syn::Item) {}

    fn visit_macro(&mut self, call: &syn::Macro) {
        if call.path.is_ident("matches") {
            let parsed = call.parse_body_with(|input: syn::parse::ParseStream<'_>| {
                let (value, _, arm): (Expr, Token![,], TokenStream) =
                    (input.parse()?, input.parse()?, input.parse()?);
                syn::parse2::<Expr>(quote::quote!(match #value { #arm => () }))
            });
            if let Ok(test) = parsed {
                return self.visit_expr(&test);
            }
        }
        let Ok(arguments) = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated)
        else {
            return self.tokens(call.tokens.clone());
        };
        let mut named = Vec::new();
        for argument in &arguments {
            match argument {
                Expr::Assign(assign) => {
                    named.extend(path_of(&assign.left).map(|path| path[0].clone()));
                    self.visit_expr(&assign.right);
                }
                argument => self.visit_expr(argument),
            }
        }
        self.scoped(|finder| {
            finder.shadowed.append(&mut named);
            for argument in &arguments {
                if let Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. }) = argument {
                    finder.format_string(text);
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(uses: &Uses, prefix: &str) -> Vec<String> {
        let each = |used: &Use| match used.whole {
            true => vec![format!("{prefix}{}", used.ident)],
            false => paths(&used.fields, &format!("{prefix}{}.", used.ident)),
        };
        uses.iter().flat_map(each).collect()
    }

    #[test]
    fn only_the_free_paths_of_an_expression_count() {
        for (source, expected) in [
            ("a.b.c + a.d.len() + e.0.f", "a.b.c a.d e"),
            ("a.items.iter().map(|a| a.price + b.c)", "a.items b.c"),
            ("{ let a = a.x; a.y }", "a.x"),
            ("if let Some(a) = b.x { a.y } else { a.z }", "a.z b.x"),
            ("match a.x { Some(b) if b.y => b.z, _ => c }", "a.x c"),
            ("format!(\"{a} {{b}} {c:>w$} {d}\", d = e.f)", "a c e.f w"),
            ("matches!(a.x, Some(b) if b > c)", "a.x c"),
            ("json!({\"k\": a.x})", "a"),
            ("Row { a, b: c.d }", "a c.d"),
        ] {
            assert_eq!(
                paths(&Uses::of(&syn::parse_str(source).unwrap()), "").join(" "),
                expected,
                "{source}"
            );
        }
    }
}
