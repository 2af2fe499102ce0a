//! Splits a query into clauses, and puts them together into steps. Each clause is parsed on its
//! own, so that one build reports every clause's mistake.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Expr, Ident, Pat, Result, Token};

use super::ast::{Kind, Query, Step, Window, Within};
use super::{durations, habits, library, steps};

const CLAUSES: [&str; 30] = [
    "with",
    "from",
    "let",
    "where",
    "for",
    "watermark",
    "event_time",
    "join",
    "left",
    "right",
    "full",
    "semi",
    "anti",
    "union",
    "distinct",
    "window",
    "group",
    "aggregate",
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

const START: &str = "a query starts with `from <name> in <dataset>;`";

enum Clause {
    With(Vec<(Ident, Option<Expr>)>),
    From(Pat, Expr),
    Window(Window),
    GroupBy(Vec<(Ident, Expr)>),
    Step(Kind),
    /// A `name`, and each `was` that goes with it or stands alone.
    Name(Option<Expr>, Vec<Expr>),
    Late(Vec<Expr>),
    Keep(Vec<Expr>),
    Tail(&'static str, TokenStream),
}

/// Takes the next token if it is `word`.
pub(super) fn eat(input: ParseStream<'_>, word: &str) -> Option<Ident> {
    input.fork().call(Ident::parse_any).ok().filter(|next| next == word)?;
    input.call(Ident::parse_any).ok()
}

pub(super) fn expect(input: ParseStream<'_>, word: &str, how: &str) -> Result<Ident> {
    eat(input, word).ok_or_else(|| Error::new(input.span(), format!("expected `{word}`: {how}")))
}

/// One or more of `item`, with commas between them and perhaps after the last.
pub(super) fn list<T>(
    input: ParseStream<'_>,
    item: impl Fn(ParseStream<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    let mut items = vec![item(input)?];
    while input.parse::<Option<Token![,]>>()?.is_some() && !input.is_empty() {
        items.push(item(input)?);
    }
    Ok(items)
}

/// The rest of the clause as an expression. One that ends in a dot is being typed: it is passed on
/// as it is, so that an editor can complete it.
pub(super) fn rest(input: ParseStream<'_>) -> Result<Expr> {
    match input.cursor().token_stream().into_iter().last() {
        Some(TokenTree::Punct(last)) if last.as_char() == '.' => input.parse().map(Expr::Verbatim),
        _ => input.parse(),
    }
}

/// The error for what is left over, at `span`, after a whole clause.
pub(super) fn unended(keyword: &Ident, span: Span) -> Error {
    Error::new(span, format!("the `{keyword}` clause should end before this: is a `;` missing?"))
}

fn unknown(keyword: &Ident) -> Error {
    let word = keyword.to_string().to_lowercase();
    let clauses = CLAUSES.into_iter().chain(["checkpoint"]);
    let nearest = clauses.map(|clause| (strsim::damerau_levenshtein(&word, clause), clause)).min();
    let nearest = nearest.filter(|(distance, _)| *distance <= 2).map(|(_, clause)| match clause {
        "group" => "group by",
        "order" => "order by",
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

fn clause(input: ParseStream<'_>, penstock: &TokenStream) -> Result<(Ident, Clause)> {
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
        "mode" => {
            Clause::Tail("output_mode", qualified(input, &["Append", "Update", "Complete"], None)?)
        }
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

pub(super) fn query(tokens: TokenStream, penstock: &TokenStream) -> Result<Query> {
    let tokens: Vec<_> = tokens.into_iter().collect();
    if let Some(select) =
        tokens.first().filter(|first| first.to_string().eq_ignore_ascii_case("select"))
    {
        return Err(Error::new(select.span(), format!("{START}, and `select` comes last")));
    }
    let (mut clauses, mut errors) = (Vec::new(), None::<Error>);
    for tokens in
        tokens.split(|token| matches!(token, TokenTree::Punct(end) if end.as_char() == ';'))
    {
        let Some(last) = tokens.last() else { continue };
        match (|input: ParseStream<'_>| clause(input, penstock))
            .parse2(tokens.iter().cloned().collect())
        {
            Ok(clause) => clauses.push(clause),
            Err(error) => {
                let error = habits::unequal(tokens).unwrap_or(error);
                // An error at the end of the input has the span of the whole macro.
                let at_end = format!("{:?}", error.span()) == format!("{:?}", Span::call_site());
                let error = if at_end { Error::new(last.span(), error) } else { error };
                match &mut errors {
                    Some(all) => all.combine(error),
                    None => errors = Some(error),
                }
            }
        }
    }
    errors.map_or_else(|| assemble(clauses), Err)
}

fn at(keyword: &Ident, message: impl std::fmt::Display) -> Error {
    Error::new(keyword.span(), message)
}

/// A `window` and a `group by` that wait for their step.
#[derive(Default)]
struct Waiting {
    window: Option<Window>,
    keys: Option<(Ident, Vec<(Ident, Expr)>)>,
}

impl Waiting {
    fn step(&mut self, keyword: Ident, kind: Kind) -> Result<Step> {
        let keys = self.keys.take_if(|_| matches!(kind, Kind::Aggregate(_) | Kind::Process(..)));
        self.no_keys()?;
        let window = match &kind {
            Kind::Aggregate(_) | Kind::Top(_) => self.window.take(),
            Kind::Join(join) => match join.within {
                Within::Window(span) => Some(self.window.take().ok_or_else(|| {
                    Error::new(span, "`within window` needs a `window` clause before the join")
                })?),
                _ => None,
            },
            Kind::Process(..) => self.no_window().map(|()| None)?,
            _ => None,
        };
        let keys = keys.map(|(_, keys)| keys).unwrap_or_default();
        Ok(Step {
            keyword,
            kind,
            window,
            keys,
            name: None,
            was: Vec::new(),
            late: Vec::new(),
            keep: None,
        })
    }

    fn no_keys(&self) -> Result<()> {
        self.keys.as_ref().map_or(Ok(()), |(keyword, _)| {
            Err(at(keyword, "`group by` must be followed by `aggregate` or `process`, as in `aggregate n = count();`"))
        })
    }

    fn no_window(&self) -> Result<()> {
        let unused = "nothing uses this window: follow it with `aggregate`, `top` or a `join .. within window`";
        self.window.as_ref().map_or(Ok(()), |window| Err(at(&window.keyword, unused)))
    }
}

fn modify(step: Option<&mut Step>, keyword: &Ident, clause: Clause) -> Result<()> {
    let stores = |kind: &Kind| {
        matches!(
            kind,
            Kind::Join(_)
                | Kind::Distinct(..)
                | Kind::Aggregate(_)
                | Kind::Process(..)
                | Kind::Top(_)
        )
    };
    let nameable = |kind: &Kind| {
        matches!(clause, Clause::Name(..)) && matches!(kind, Kind::Limit(_) | Kind::Time(..))
    };
    let Some(step) = step.filter(|step| stores(&step.kind) || nameable(&step.kind)) else {
        let which = "`aggregate`, `join`, `distinct`, `process` or `top`";
        return Err(at(
            keyword,
            format!("`{keyword}` belongs right after a stateful clause: {which}"),
        ));
    };
    match clause {
        Clause::Name(name, mut was) => {
            step.name = name.or(step.name.take());
            step.was.append(&mut was);
        }
        Clause::Late(sinks)
            if sinks.len() > 1 + usize::from(matches!(step.kind, Kind::Join(_))) =>
        {
            return Err(at(
                keyword,
                "`late into` takes one sink, or after a join one for each side",
            ));
        }
        Clause::Late(sinks) => step.late = sinks,
        Clause::Keep(paths) => step.keep = Some(paths),
        _ => unreachable!("only modifiers come here"),
    }
    Ok(())
}

fn assemble(clauses: Vec<(Ident, Clause)>) -> Result<Query> {
    let (mut clauses, mut with) = (clauses.into_iter(), Vec::new());
    let from = loop {
        match clauses.next() {
            Some((_, Clause::With(mut values))) => with.append(&mut values),
            Some((_, Clause::From(pattern, dataset))) => break (pattern, dataset),
            other => {
                let span = other.map_or_else(Span::call_site, |(keyword, _)| keyword.span());
                return Err(Error::new(span, START));
            }
        }
    };
    let (mut query, mut waiting) =
        (Query { with, from, steps: Vec::new(), tail: Vec::new() }, Waiting::default());
    for (keyword, clause) in clauses {
        let selected = matches!(query.steps.last(), Some(Step { kind: Kind::Select(None, _), .. }));
        match clause {
            Clause::Tail(method, argument) => {
                query.tail.push((Ident::new(method, keyword.span()), argument))
            }
            _ if !query.tail.is_empty() => {
                return Err(at(
                    &keyword,
                    "`into`, `mode`, `trigger` and `checkpoint` end the query: move this before them",
                ));
            }
            _ if selected => {
                return Err(at(
                    &keyword,
                    "`select` has ended the query: write `select <name> = ..;` to go on",
                ));
            }
            Clause::With(_) => return Err(at(&keyword, "`with` belongs before `from`")),
            Clause::From(..) => {
                return Err(at(&keyword, "a query has one `from`: use `join`, `union` or `for`"));
            }
            Clause::Window(window) => {
                waiting.window = waiting.no_window().map(|()| Some(window))?
            }
            Clause::GroupBy(keys) => {
                waiting.keys = waiting.no_keys().map(|()| Some((keyword, keys)))?
            }
            Clause::Step(kind) => query.steps.push(waiting.step(keyword, kind)?),
            modifier => modify(query.steps.last_mut(), &keyword, modifier)?,
        }
    }
    waiting.no_keys().and(waiting.no_window()).map(|()| query)
}
