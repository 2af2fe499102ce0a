//! The syntax of each clause that is a step.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::{BinOp, Error, Expr, Ident, Lit, Member, Pat, Result, Token};

use super::ast::{
    Aggregate, Join, Kind, Latest, Memory, Order, Process, Row, Top, Within, conjuncts,
};
use super::durations::{self, Duration};
use super::spans::{ends, library};
use super::syntax::{eat, expect, list, rest, unended};
use super::uses::{Uses, bound_by};
use super::{calls, habits};

/// What follows `keyword`, or `None` if that starts no step.
pub(super) fn kind(
    keyword: &Ident,
    input: ParseStream<'_>,
    penstock: &TokenStream,
) -> Option<Result<Kind>> {
    Some(match &*keyword.to_string() {
        "let" => calls::local(keyword, input),
        "where" => rest(input).map(Kind::Where),
        "for" => binding(input, "write `for <name> in <items>`")
            .map(|(pattern, items)| Kind::For(pattern, items)),
        "watermark" => watermark(input, penstock),
        "event_time" => rest(input).map(|time| Kind::Time(time, None)),
        "arrival_time" => {
            eat(input, "as").map(|_| input.parse()).transpose().map(Kind::ArrivalTime)
        }
        "join" | "left" | "right" | "full" | "semi" | "anti" => {
            with_as_of_joined(input).and_then(|tokens| {
                (|input: ParseStream<'_>| join(keyword, input, penstock)).parse2(tokens)
            })
        }
        "union" => input.parse().map(Kind::Union),
        "distinct" => distinct(input),
        "aggregate" => list(input, aggregate).and_then(without_lag).map(Kind::Aggregate),
        "over" => list(input, aggregate).and_then(without_was).map(|all| Kind::Over(all, quote!())),
        "process" => process(input),
        "latest" => latest(input),
        "top" => top(input),
        "order" => expect(input, "by", "write `order by <value>`")
            .and_then(|_| list(input, order))
            .map(Kind::OrderBy),
        "limit" => input.parse().map(Kind::Limit),
        "select" => select(input),
        _ => return None,
    })
}

/// `PATTERN in EXPR`.
pub(super) fn binding(input: ParseStream<'_>, how: &str) -> Result<(Pat, Expr)> {
    let pattern = Pat::parse_single(input)?;
    expect(input, "in", how)?;
    Ok((pattern, input.parse()?))
}

/// The name that a value has when it is given none: its own, or that of its last field.
fn implied_name(value: &Expr) -> Option<Ident> {
    match value {
        Expr::Path(path) => path.path.get_ident().cloned(),
        Expr::Field(syn::ExprField { member: Member::Named(name), .. }) => Some(name.clone()),
        _ => None,
    }
}

/// `name = EXPR`, or a name or field alone.
pub(super) fn key(input: ParseStream<'_>) -> Result<(Ident, Expr)> {
    let (name, value) = match input.parse()? {
        Expr::Assign(assign) => (syn::parse2(assign.left.to_token_stream()).ok(), *assign.right),
        value => (implied_name(&value), value),
    };
    let unnamed = || match habits::is_window(&value) {
        true => {
            "a window is a clause of its own: put `window tumbling(<length>);` or another kind before `group by`"
        }
        false => "this key needs a name: write `<name> = <key>`",
    };
    Ok((name.ok_or_else(|| Error::new(value.span(), unnamed()))?, value))
}

fn watermark(input: ParseStream<'_>, penstock: &TokenStream) -> Result<Kind> {
    let how = "write `watermark <time> delay <duration> [idle after <duration>]`";
    let time = input.parse()?;
    expect(input, "delay", how)?;
    let mut delay = Duration::parse(input)?.tokens;
    if eat(input, "idle").is_some() {
        expect(input, "after", how)?;
        let silence = Duration::parse(input)?.tokens;
        delay = quote!(#penstock::Delay::new(#delay).idle_after(#silence));
    }
    Ok(Kind::Time(time, Some(delay)))
}

fn condition(input: ParseStream<'_>) -> Result<Option<Expr>> {
    eat(input, "if").map(|_| input.parse()).transpose()
}

/// The rest of a join, with `as of` as the one word `as_of`. It would parse as a cast of the key before it.
fn with_as_of_joined(input: ParseStream<'_>) -> Result<TokenStream> {
    let mut tokens = Vec::from_iter(input.parse::<TokenStream>()?);
    if let Some(at) =
        tokens.windows(2).position(|it| it[0].to_string() == "as" && it[1].to_string() == "of")
    {
        let span = tokens.remove(at).span();
        tokens[at] = Ident::new("as_of", span).into();
    }
    Ok(tokens.into_iter().collect())
}

fn join(keyword: &Ident, input: ParseStream<'_>, penstock: &TokenStream) -> Result<Kind> {
    let how = "write `join <name> in <dataset> on <key> == <key>`";
    let mut kind = "Inner".to_owned();
    if keyword != "join" {
        eat(input, "outer");
        expect(input, "join", how)?;
        kind = keyword.to_string();
        kind[..1].make_ascii_uppercase();
    }
    let (pattern, dataset) = binding(input, how)?;
    expect(input, "on", how)?;
    let right = bound_by(&pattern);
    let of_right = |side: &Expr| right.iter().any(|name| Uses::of(side).get(&name.ident).is_some());
    let pair = |equality: &Expr| match equality {
        Expr::Binary(sides)
            if matches!(sides.op, BinOp::Eq(_))
                && of_right(&sides.left) != of_right(&sides.right) =>
        {
            let (a, b) = ((*sides.left).clone(), (*sides.right).clone());
            Ok(if of_right(&a) { (b, a) } else { (a, b) })
        }
        other => Err(Error::new(
            other.span(),
            "`on` takes `<left key> == <right key>`, joined by `&&`: put any other condition in an `if` at the end of the join",
        )),
    };
    let keys = input.parse()?;
    let on = conjuncts(&keys).into_iter().map(pair).collect::<Result<_>>()?;
    let as_of = eat(input, "as_of");
    let within = match eat(input, "within") {
        word if let Some(as_of) = as_of => {
            let age = word.map(|_| Duration::parse(input)).transpose()?;
            Within::AsOf(as_of.span(), age.map(|age| age.tokens))
        }
        None => Within::AnyTime,
        Some(word) if eat(input, "window").is_some() => Within::Window(word.span()),
        Some(word) => Within::Range(word.span(), durations::range(&input.parse()?, penstock)?),
    };
    let (kind, condition) = (Ident::new(&kind, keyword.span()), condition(input)?);
    if let Some(extra) = input.parse::<Option<TokenTree>>()? {
        return Err(match extra.to_string() == "as_of" {
            true => Error::new(
                extra.span(),
                "write `on <key> == <key> as of [within <duration>] [if <condition>]`",
            ),
            false => habits::operator(&extra).unwrap_or_else(|| unended(keyword, extra.span())),
        });
    }
    Ok(Kind::Join(Box::new(Join {
        kind,
        pattern,
        dataset,
        on_ends: ends(&keys),
        on,
        within,
        condition,
    })))
}

fn distinct(input: ParseStream<'_>) -> Result<Kind> {
    let by = eat(input, "by").map(|_| list(input, |input| input.parse())).transpose()?;
    let memory = match eat(input, "within") {
        None => Memory::Always,
        Some(_) if eat(input, "watermark").is_some() => Memory::Watermark,
        Some(_) => Memory::For(Duration::parse(input)?.tokens),
    };
    Ok(Kind::Distinct(by.unwrap_or_default(), memory))
}

const AGGREGATORS: [&str; 16] = [
    "count",
    "sum",
    "avg",
    "min",
    "max",
    "min_by",
    "max_by",
    "first",
    "last",
    "collect",
    "variance",
    "stddev",
    "count_distinct",
    "approx_count_distinct",
    "percentile",
    "approx_percentile",
];

/// `name = f(ARGS)` uses the aggregator `f()`, and `name = f(PARAMETERS)(ARGS)` uses `f(PARAMETERS)`.
fn aggregate(input: ParseStream<'_>) -> Result<Aggregate> {
    let how = |span| {
        Error::new(
            span,
            "write `aggregate <name> = <aggregator>(<value>)`, such as `total = sum(x)`, and compute with it in a later `let`",
        )
    };
    let name: Ident = input.parse()?;
    input.parse::<Token![=]>().map_err(|_| how(name.span()))?;
    if let Ok((function, arguments)) = input.fork().call(named_group) {
        let wrong = |message: &str| Err(Error::new(arguments.span(), message));
        match &Vec::from_iter(arguments.stream())[..] {
            [TokenTree::Punct(star)] if star.as_char() == '*' => {
                return wrong(&format!("`{function}` takes no `*`: `count()` counts rows"));
            }
            [TokenTree::Ident(word), TokenTree::Ident(next), ..]
                if word.to_string().eq_ignore_ascii_case("distinct") && next != "as" =>
            {
                return wrong(
                    "write `count_distinct(<value>)`, or put a `distinct by` clause before `group by`",
                );
            }
            _ => {}
        }
    }
    let call = match input.parse()? {
        Expr::Call(call) => call,
        other => return Err(how(other.span())),
    };
    let (function, parameters) = match &*call.func {
        Expr::Call(inner) => (&inner.func, inner.args.clone()),
        _ => (&call.func, Default::default()),
    };
    let word = function.to_token_stream().to_string();
    let built_in = AGGREGATORS.contains(&&*word);
    if built_in {
        check_built_in(&word, &parameters.iter().collect::<Vec<_>>(), call.args.len())
            .map_err(|message| Error::new(function.span(), message))?;
    }
    let penstock = library(function.span());
    let module =
        built_in.then(|| quote_spanned!(function.span()=> #penstock::aggregate::functions::));
    let aggregator = match (&*word, parameters.len(), call.args.len()) {
        ("lag", 0, 1) => quote!(1),
        ("lag", 1, 1) => quote!(#parameters),
        ("lag", ..) => {
            return Err(Error::new(
                function.span(),
                "write `lag(<value>)`, or `lag(<rows>)(<value>)`",
            ));
        }
        _ => quote_spanned!(function.span()=> #module #function(#parameters)),
    };
    Ok(Aggregate {
        name,
        aggregator,
        check: match &*word {
            "sum" | "avg" | "variance" | "stddev" | "percentile" | "approx_percentile" => {
                Some("number")
            }
            "min" | "max" | "min_by" | "max_by" => Some("ordered"),
            _ => None,
        },
        arguments: call.args.into_iter().collect(),
        condition: condition(input)?,
        was: was(input)?,
        function: word,
    })
}

fn without_lag(all: Vec<Aggregate>) -> Result<Vec<Aggregate>> {
    let how = "`lag` needs rows in order of time: write `window preceding(..);` and `over` for `aggregate`";
    match all.iter().find(|each| each.is_lag()) {
        Some(lag) => Err(Error::new(lag.name.span(), how)),
        None => Ok(all),
    }
}

fn without_was(all: Vec<Aggregate>) -> Result<Vec<Aggregate>> {
    let how = "the columns of `over` may be renamed freely, and a `was` for the step is a clause of its own";
    match all.iter().find_map(|each| each.was.first()) {
        Some(was) => Err(Error::new(was.span(), how)),
        None => Ok(all),
    }
}

/// Any number of `was TEXT`.
pub(super) fn was(input: ParseStream<'_>) -> Result<Vec<Expr>> {
    std::iter::from_fn(|| eat(input, "was").map(|_| input.parse())).collect()
}

fn named_group(input: ParseStream<'_>) -> Result<(Ident, Group)> {
    Ok((input.parse()?, input.parse()?))
}

fn check_built_in(
    word: &str,
    parameters: &[&Expr],
    arguments: usize,
) -> std::result::Result<(), String> {
    let in_range = |fraction: &Expr| match fraction {
        Expr::Lit(syn::ExprLit { lit: Lit::Float(float), .. }) => {
            float.base10_parse().is_ok_and(|x: f64| x <= 1.0)
        }
        fraction => !matches!(fraction, Expr::Lit(_)),
    };
    let (fits, form) = match word {
        "count" => (parameters.is_empty() && arguments <= 1, "()` or `count(<value>)"),
        "min_by" | "max_by" => (parameters.is_empty() && arguments == 2, "(<value>, <measure>)"),
        "percentile" | "approx_percentile" => (
            matches!(parameters, [fraction] if in_range(fraction)) && arguments == 1,
            "(<fraction from 0.0 to 1.0>)(<value>)",
        ),
        _ => (parameters.is_empty() && arguments == 1, "(<value>)"),
    };
    if fits { Ok(()) } else { Err(format!("write `{word}{form}`")) }
}

fn process(input: ParseStream<'_>) -> Result<Kind> {
    let pattern = Pat::parse_single(input)?;
    input
        .parse::<Token![=]>()
        .map_err(|_| Error::new(pattern.span(), "write `process <name> = <processor>`"))?;
    let how = "write `process <name> = <processor> [in time order] [starting from <table>]`";
    let mut process =
        Process { pattern, processor: input.parse()?, in_time_order: false, first_state: None };
    loop {
        if eat(input, "in").is_some() {
            expect(input, "time", how).and_then(|_| expect(input, "order", how))?;
            process.in_time_order = true;
        } else if eat(input, "starting").is_some() {
            process.first_state = Some(expect(input, "from", how).and_then(|_| input.parse())?);
        } else {
            return Ok(Kind::Process(Box::new(process)));
        }
    }
}

fn order(input: ParseStream<'_>) -> Result<Order> {
    let by = input.parse()?;
    Ok(Order { by, descending: eat(input, "asc").is_none() && eat(input, "desc").is_some() })
}

fn latest(input: ParseStream<'_>) -> Result<Kind> {
    let how = "write `latest by <key> [order by <value>] [delete if <condition>]`";
    expect(input, "by", how)?;
    let by = list(input, |input| input.parse())?;
    let ordered =
        eat(input, "order").map(|_| expect(input, "by", how).and_then(|_| list(input, order)));
    let order = ordered.transpose()?.unwrap_or_default();
    let deletes = eat(input, "delete").map(|_| expect(input, "if", how).and_then(|_| rest(input)));
    Ok(Kind::Latest(Box::new(Latest { by, order, deletes: deletes.transpose()? })))
}

/// The types that an expression can be cast to by one word.
const CASTS: [&str; 16] = [
    "i8", "i16", "i32", "i64", "i128", "isize", "u8", "u16", "u32", "u64", "u128", "usize", "f32",
    "f64", "char", "bool",
];

fn top(input: ParseStream<'_>) -> Result<Kind> {
    // The last `as NAME` would parse as a cast of the expression before it, so it is taken off first.
    let mut tokens = Vec::from_iter(input.parse::<TokenStream>()?);
    let rank = match &tokens[..] {
        [.., TokenTree::Ident(word), TokenTree::Ident(name)]
            if word == "as" && !CASTS.iter().any(|cast| name == cast) =>
        {
            Some(name.clone())
        }
        _ => None,
    };
    tokens.truncate(tokens.len() - if rank.is_some() { 2 } else { 0 });
    let top = |input: ParseStream<'_>| {
        let how = "write `top <count> by <value> [desc] [with ties] [per <key>] [as <name>]`";
        let count = input.parse()?;
        expect(input, "by", how)?;
        let by = list(input, order)?;
        let ties = eat(input, "with").map(|_| expect(input, "ties", how)).transpose()?.is_some();
        let per = eat(input, "per").map(|_| list(input, |input| input.parse())).transpose()?;
        if let Some(extra) = input.parse::<Option<TokenTree>>()? {
            return Err(Error::new(extra.span(), format!("{how}, and end it with `;`")));
        }
        Ok(Kind::Top(Box::new(Top { count, by, ties, per: per.unwrap_or_default(), rank })))
    };
    top.parse2(tokens.into_iter().collect())
}

fn select(input: ParseStream<'_>) -> Result<Kind> {
    if input.cursor().token_stream().to_string() == "*" {
        return Err(input.error("`select` takes no `*`: leave the clause out to keep every name"));
    }
    let ahead = input.fork();
    let named =
        Pat::parse_single(&ahead).is_ok() && ahead.peek(Token![=]) && !ahead.peek(Token![==]);
    let pattern = named
        .then(|| {
            Pat::parse_single(input).and_then(|pattern| input.parse::<Token![=]>().map(|_| pattern))
        })
        .transpose()?;
    let field = |input: ParseStream<'_>| {
        if input.peek2(Token![:]) && !input.peek2(Token![::]) {
            let (name, _) = (input.parse()?, input.parse::<Token![:]>()?);
            return Ok((name, input.parse()?));
        }
        let value = input.parse()?;
        Ok((
            implied_name(&value).ok_or_else(|| {
                Error::new(value.span(), "this column needs a name: write `<name>: <value>`")
            })?,
            value,
        ))
    };
    let row = match input.fork().parse::<Group>() {
        Ok(group) if group.delimiter() == Delimiter::Brace => Row::Record(
            (|input: ParseStream<'_>| list(input, field))
                .parse2(input.parse::<Group>()?.stream())?,
        ),
        _ => Row::Value(rest(input)?),
    };
    if input.peek(Token![,]) {
        return Err(input.error("`select` makes one value: write `select { a, b }` for a record, or `select (a, b)` for a tuple"));
    }
    Ok(Kind::Select(pattern, row))
}
