//! Splits a query into clauses, and puts them together into steps. Each clause is parsed on its
//! own, so that one build reports every clause's mistake.

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::parse::{ParseStream, Parser};
use syn::{Error, Expr, Ident, Result};

use super::ast::{Kind, Query, Step, Window, Within};
use super::clause::{Clause, clause};
use super::habits;

const START: &str = "a query starts with `from <name> in <dataset>;`";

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

fn error_at(keyword: &Ident, message: impl std::fmt::Display) -> Error {
    Error::new(keyword.span(), message)
}

/// A `window` and a `group by` that wait for their step.
#[derive(Default)]
struct Waiting {
    window: Option<Window>,
    keys: Option<(Ident, Vec<(Ident, Expr)>)>,
}

impl Waiting {
    fn step(&mut self, keyword: Ident, mut kind: Kind) -> Result<Step> {
        let takes_keys = matches!(kind, Kind::Aggregate(_) | Kind::Over(..) | Kind::Process(_));
        let keys = self.keys.take_if(|_| takes_keys);
        self.no_keys()?;
        if let Kind::Over(_, frame) = &mut kind {
            *frame = self.frame(&keyword)?;
        }
        let window = match &kind {
            Kind::Aggregate(_) | Kind::Top(_) => self.window.take(),
            Kind::Join(join) => match join.within {
                Within::Window(span) => Some(self.window.take().ok_or_else(|| {
                    Error::new(span, "`within window` needs a `window` clause before the join")
                })?),
                _ => None,
            },
            Kind::Process(_) => self.no_window().map(|()| None)?,
            _ => None,
        };
        if let Some(frame) =
            window.as_ref().and_then(|it| it.kind.as_ref()).filter(|it| *it == "preceding")
        {
            return Err(error_at(
                frame,
                "`preceding` gives each row a frame, which only `over` takes: write `over n = count();`, or use `tumbling` or `sliding`",
            ));
        }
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

    /// Takes the window as the frame of the `over` at `keyword`.
    fn frame(&mut self, keyword: &Ident) -> Result<TokenStream> {
        let how = "`over` needs a frame: put `window preceding(10min);`, `preceding(10 rows)` or `preceding(all)` before it";
        match self.window.take() {
            None => Err(error_at(keyword, how)),
            Some(Window { kind: Some(kind), .. }) if kind != "preceding" => {
                Err(error_at(&kind, how))
            }
            Some(window) => Ok(window.windows),
        }
    }

    fn no_keys(&self) -> Result<()> {
        self.keys.as_ref().map_or(Ok(()), |(keyword, _)| {
            Err(error_at(keyword, "`group by` must be followed by `aggregate`, `over` or `process`, as in `aggregate n = count();`"))
        })
    }

    fn no_window(&self) -> Result<()> {
        let unused = "nothing uses this window: follow it with `aggregate`, `over`, `top` or a `join .. within window`";
        self.window.as_ref().map_or(Ok(()), |window| Err(error_at(&window.keyword, unused)))
    }
}

/// Applies a `name`, `was`, `late` or `keep` to the step before it.
fn modify(step: Option<&mut Step>, keyword: &Ident, clause: Clause) -> Result<()> {
    let stores = |kind: &Kind| {
        matches!(
            kind,
            Kind::Join(_)
                | Kind::Distinct(..)
                | Kind::Aggregate(_)
                | Kind::Over(..)
                | Kind::Process(_)
                | Kind::Latest(_)
                | Kind::Top(_)
        )
    };
    let nameable = |kind: &Kind| {
        matches!(clause, Clause::Name(..))
            && matches!(kind, Kind::Limit(_) | Kind::Time(..) | Kind::ArrivalTime(_))
    };
    let Some(step) = step.filter(|step| stores(&step.kind) || nameable(&step.kind)) else {
        let which = "`aggregate`, `over`, `join`, `distinct`, `latest by`, `process` or `top`";
        return Err(error_at(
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
            return Err(error_at(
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

/// Checks the order of the clauses, and puts each with its step.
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
                return Err(error_at(
                    &keyword,
                    "`into`, `mode`, `trigger` and `checkpoint` end the query: move this before them",
                ));
            }
            _ if selected => {
                return Err(error_at(
                    &keyword,
                    "`select` has ended the query: write `select <name> = ..;` to go on",
                ));
            }
            Clause::With(_) => return Err(error_at(&keyword, "`with` belongs before `from`")),
            Clause::From(..) => {
                return Err(error_at(
                    &keyword,
                    "a query has one `from`: use `join`, `union` or `for`",
                ));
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
