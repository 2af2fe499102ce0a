//! Parses one clause, which its first word decides. Those that are steps are left to `steps`.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{Error, Expr, Ident, Pat, Result, Token};

use super::ast::{Kind, Window};
use super::spans::library;
use super::syntax::{expect, list, unended};
use super::{durations, habits, steps};

/// The words that are suggested for a misspelt one.
const CLAUSES: [&str; 33] = [
    "with",
    "from",
    "let",
    "where",
    "for",
    "watermark",
    "event_time",
    "arrival_time",
    "join",
    "left",
    "right",
    "full",
    "semi",
    "anti",
    "union",
    "distinct",
    "latest",
    "window",
    "group",
    "aggregate",
    "over",
    "process",
    "top",
    "order",
    "limit",
    "name",
    "was",
    "late",
    "keep",
    "select",
    "into",
    "mode",
    "trigger",
];

/// A clause, before it is known which step it belongs to.
pub(super) enum Clause {
    With(Vec<(Ident, Option<Expr>)>),
    From(Pat, Expr),
    Window(Window),
    GroupBy(Vec<(Ident, Expr)>),
    Step(Kind),
    /// A `name`, and each `was` that goes with it or stands alone.
    Name(Option<Expr>, Vec<Expr>),
    Late(Vec<Expr>),
    Keep(Vec<Expr>),
    /// A method of the writer, and its argument.
    Tail(&'static str, TokenStream),
}

/// The error for a word that starts no clause, with the nearest one that does.
fn unknown(keyword: &Ident) -> Error {
    let word = keyword.to_string().to_lowercase();
    let clauses = CLAUSES.into_iter().chain(["checkpoint"]);
    let nearest = clauses.map(|clause| (strsim::damerau_levenshtein(&word, clause), clause)).min();
    let nearest = nearest.filter(|(distance, _)| *distance <= 2).map(|(_, clause)| match clause {
        "group" => "group by",
        "order" => "order by",
        "latest" => "latest by",
        clause => clause,
    });
    let advice = match habits::clause(&word).or(nearest) {
        Some(clause) => format!("did you mean `{clause}`?"),
        None => {
            "a clause starts with a word such as `where`, `let`, `window`, `aggregate` or `select`"
                .to_owned()
        }
    };
    Error::new(keyword.span(), format!("`{keyword}` is not a clause: {advice}"))
}

/// Parses all of `input` as one clause, and gives its first word too.
pub(super) fn clause(input: ParseStream<'_>, penstock: &TokenStream) -> Result<(Ident, Clause)> {
    let keyword = input
        .call(Ident::parse_any)
        .map_err(|_| input.error("expected a clause, such as `where` or `select`"))?;
    let exprs = |input: ParseStream<'_>| list(input, |input| input.parse::<Expr>());
    let named = |input: ParseStream<'_>| {
        Ok((
            input.parse()?,
            input.parse::<Option<Token![=]>>()?.map(|_| input.parse()).transpose()?,
        ))
    };
    let clause = match &*keyword.to_string() {
        "with" => Clause::With(list(input, named)?),
        "from" => steps::binding(input, "write `from <name> in <dataset>`")
            .map(|(pattern, dataset)| Clause::From(pattern, dataset))?,
        "window" => Clause::Window(durations::window(keyword.clone(), input)?),
        "group" => {
            expect(input, "by", "write `group by <name> = <key>`")?;
            Clause::GroupBy(list(input, steps::key)?)
        }
        "name" => Clause::Name(Some(input.parse()?), steps::was(input)?),
        "was" => Clause::Name(None, [vec![input.parse()?], steps::was(input)?].concat()),
        "late" => expect(input, "into", "write `late into <sink>`")
            .and_then(|_| exprs(input))
            .map(Clause::Late)?,
        "keep" => Clause::Keep(exprs(input)?),
        "into" => Clause::Tail(
            if input.peek(syn::LitStr) { "format" } else { "sink" },
            input.parse::<Expr>()?.to_token_stream(),
        ),
        "mode" => Clause::Tail(
            "output_mode",
            qualified(input, &["Append", "Update", "Complete", "Changes"], None)?,
        ),
        "trigger" => {
            let known = ["processing_time", "once", "available_now", "continuous", "real_time"];
            Clause::Tail("trigger", durations::rewrite(qualified(input, &known, Some("Trigger"))?)?)
        }
        "checkpoint" => {
            Clause::Tail("checkpoint_location", input.parse::<Expr>()?.to_token_stream())
        }
        _ => {
            Clause::Step(steps::kind(&keyword, input, penstock).ok_or_else(|| unknown(&keyword))??)
        }
    };
    if let Some(extra) = input.parse::<Option<TokenTree>>()? {
        return Err(habits::operator(&extra).unwrap_or_else(|| unended(&keyword, extra.span())));
    }
    Ok((keyword, clause))
}

/// An expression, which needs no import if it starts with one of `known`: items of the library, or
/// of its type `owner`.
fn qualified(input: ParseStream<'_>, known: &[&str], owner: Option<&str>) -> Result<TokenStream> {
    let first =
        input.fork().parse::<Ident>().ok().filter(|first| known.iter().any(|known| first == known));
    let expr: Expr = input.parse()?;
    let Some(first) = first else { return Ok(expr.to_token_stream()) };
    let (span, penstock) = (first.span(), library(first.span()));
    let owner = owner.map(|owner| Ident::new(owner, span)).into_iter();
    Ok(quote_spanned!(span=> #penstock:: #(#owner::)* #expr))
}
