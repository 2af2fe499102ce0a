//! What people bring from SQL, Spark and iterators, and what to tell them.
//!
//! These are asked only about a clause that is wrong anyway, so none of the words is reserved.

use proc_macro2::TokenTree;
use quote::ToTokens;
use syn::{Error, Expr};

const CLAUSES: [(&str, &str); 14] = [
    ("filter", "where"),
    ("having", "where"),
    ("if", "where"),
    ("map", "select"),
    ("agg", "aggregate"),
    ("group_by", "group by"),
    ("groupby", "group by"),
    ("order_by", "order by"),
    ("sort", "order by"),
    ("dedup", "distinct"),
    ("inner", "join"),
    ("sink", "into"),
    ("output_mode", "mode"),
    ("explode", "for"),
];

const OPERATORS: [(&str, &str); 8] = [
    ("and", "`&&` for `and`"),
    ("or", "`||` for `or`"),
    ("not", "`!` for `not`"),
    ("in", "`[a, b].contains(&x)` for `in`"),
    ("between", "`(a..=b).contains(&x)` for `between`"),
    ("is", "`x.is_none()` for `is null`, and `x.is_some()` for `is not null`"),
    ("like", "`x.starts_with(..)`, `x.ends_with(..)` or `x.contains(..)` for `like`"),
    ("when", "`if` or `match` for `case when`"),
];

/// The clause that does what `word` does elsewhere.
pub(super) fn clause(word: &str) -> Option<&'static str> {
    CLAUSES.into_iter().find(|(habit, _)| *habit == word).map(|(_, clause)| clause)
}

/// What to write for the word at which a clause should have ended, if that is an operator of SQL.
pub(super) fn operator(word: &TokenTree) -> Option<Error> {
    let written = word.to_string();
    let (_, rust) = OPERATORS.into_iter().find(|(sql, _)| written.eq_ignore_ascii_case(sql))?;
    Some(Error::new(word.span(), format!("expressions are Rust: write {rust}")))
}

/// What to write for a `<>` in a clause that does not parse.
pub(super) fn unequal(clause: &[TokenTree]) -> Option<Error> {
    let pair = clause.windows(2).find(|pair| format!("{}{}", pair[0], pair[1]) == "<>")?;
    Some(Error::new(pair[0].span(), "expressions are Rust: write `!=` for `<>`"))
}

/// Whether a key without a name is meant as a window.
pub(super) fn is_window(key: &Expr) -> bool {
    let Expr::Call(call) = key else { return false };
    let function = call.func.to_token_stream().to_string().to_lowercase();
    ["window", "tumbl", "hop", "sliding", "session", "calendar"]
        .iter()
        .any(|kind| function.starts_with(kind))
}

#[cfg(test)]
mod tests {
    use quote::quote;

    use crate::query::{parse, scope};

    fn error(clauses: &str) -> Option<String> {
        let query = parse::query(format!("from b in bids; {clauses}").parse().unwrap(), &quote!(p));
        query.and_then(|query| scope::analyze(&query)).err().map(|error| error.to_string())
    }

    #[test]
    fn each_habit_is_told_what_to_write() {
        for (clauses, advice) in [
            ("where b.x > 1 OR b.y;", "`||` for `or`"),
            ("join a in auctions on a.x == b.x and a.y == b.y;", "`&&` for `and`"),
            ("where b.x in (1, 2);", "`[a, b].contains(&x)`"),
            ("where b.x not in (1, 2);", "`!` for `not`"),
            ("where b.x between 1 and 2;", "`(a..=b).contains(&x)`"),
            ("where b.x is not null;", "`x.is_some()`"),
            ("where b.x like \"a%\";", "`x.starts_with(..)`"),
            ("where b.x <> 1;", "`!=` for `<>`"),
            ("select case when b.x then 1 end;", "`if` or `match`"),
            ("select *;", "takes no `*`"),
            ("aggregate n = count(distinct b.x);", "`count_distinct(<value>)`"),
            ("window tumbling(b.at, 1s); aggregate n = count();", "`tumbling(<length>"),
            ("window session(b.at, 1s); aggregate n = count();", "`session(<gap>)`"),
            ("group by TUMBLE(b.at, 1s), b.x; aggregate n = count();", "a clause of its own"),
            ("group by b.x; select (x, count());", "`aggregate n = count();`"),
            ("group by k = b.x.y; aggregate n = count(); select b.x.y;", "`b.x.y` is now `k`"),
            ("group by b.x; aggregate n = count(); select b.y;", "group by it"),
        ] {
            let error = error(clauses).unwrap_or_default();
            assert!(error.contains(advice), "{clauses} gives: {error}");
        }
    }

    #[test]
    fn no_word_of_a_habit_is_reserved() {
        for clauses in [
            "let (between, like, is) = b; where like && is; select between;",
            "let distinct = b.x; aggregate n = count(distinct), m = count(distinct.y);",
            "group by w = window(b.x); aggregate n = count();",
            "select *b.x;",
        ] {
            assert_eq!(error(clauses), None, "{clauses}");
        }
    }
}
