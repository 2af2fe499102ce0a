//! Duration literals, and the clauses whose literals can be checked: windows and time ranges.

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::discouraged::Speculative;
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, Lit, Result, Token, UnOp};

use super::ast::Window;
use super::spans::library;
use super::syntax::{eat, expect};

const UNITS: [(&str, u64); 6] = [
    ("us", 1),
    ("ms", 1_000),
    ("s", 1_000_000),
    ("min", 60_000_000),
    ("h", 3_600_000_000),
    ("d", 86_400_000_000),
];

/// The kinds of windows that are known by name, and their arguments.
const KINDS: [(&str, &str); 5] = [
    ("tumbling", "<length> [, offset <duration>]"),
    ("sliding", "<length>, every <slide> [, offset <duration>]"),
    ("session", "<gap>"),
    ("calendar", "<period>, <time zone>"),
    ("preceding", "<length>)`, `preceding(<count> rows)` or `preceding(all"),
];

const HOW: &str =
    "a duration is a whole number and one of the units us, ms, s, min, h and d, such as `90s`";

/// The microseconds of a literal that has a suffix which is none of Rust's.
fn literal(lit: &Lit) -> Result<Option<u64>> {
    let (digits, suffix) = match lit {
        Lit::Int(int) => (int.base10_digits(), int.suffix()),
        Lit::Float(float) => (float.base10_digits(), float.suffix()),
        _ => return Ok(None),
    };
    let is_rusts =
        |suffix: &str| suffix.ends_with("size") || suffix.ends_with(|c: char| c.is_ascii_digit());
    if suffix.is_empty() || is_rusts(suffix) {
        return Ok(None);
    }
    let unit = UNITS.iter().find(|(name, _)| *name == suffix);
    let micros = unit.and_then(|(_, size)| digits.parse::<u64>().ok()?.checked_mul(*size));
    micros.map(Some).ok_or_else(|| Error::new(lit.span(), HOW))
}

/// Replaces each duration literal in `tokens`. Those in a macro's arguments are that macro's own.
pub(super) fn rewrite(tokens: TokenStream) -> Result<TokenStream> {
    let tokens = Vec::from_iter(tokens);
    // The keyword of `if !(..)` is no macro's name.
    let of_macro = |at: usize| {
        matches!(&tokens[..at], [.., TokenTree::Ident(name), TokenTree::Punct(bang)]
            if bang.as_char() == '!' && syn::parse2::<Ident>(name.to_token_stream()).is_ok())
    };
    let token = |(at, token): (usize, &TokenTree)| match token {
        TokenTree::Group(group) if !of_macro(at) => {
            let mut rewritten = Group::new(group.delimiter(), rewrite(group.stream())?);
            rewritten.set_span(group.span());
            Ok(rewritten.into_token_stream())
        }
        TokenTree::Literal(lit) => Ok(match literal(&Lit::new(lit.clone()))? {
            Some(micros) => {
                quote_spanned!(lit.span()=> ::core::time::Duration::from_micros(#micros))
            }
            None => lit.into_token_stream(),
        }),
        other => Ok(other.into_token_stream()),
    };
    tokens.iter().enumerate().map(token).collect()
}

/// A duration, and its microseconds if it is a literal.
pub(super) struct Duration {
    pub tokens: TokenStream,
    pub micros: Option<u64>,
    pub span: Span,
}

impl Duration {
    fn of(expr: &Expr) -> Result<Self> {
        let micros = match expr {
            Expr::Lit(lit) => Some(literal(&lit.lit)?.ok_or_else(|| Error::new(expr.span(), HOW))?),
            _ => None,
        };
        Ok(Self { tokens: rewrite(expr.to_token_stream())?, micros, span: expr.span() })
    }

    pub fn parse(input: ParseStream<'_>) -> Result<Self> {
        Self::of(&input.parse()?)
    }

    pub fn positive(self, what: &str) -> Result<Self> {
        if self.micros == Some(0) {
            Err(Error::new(self.span, format!("{what} must be longer than zero")))
        } else {
            Ok(self)
        }
    }
}

/// `-5s..=10s`, as a range of `Shift`s.
pub(super) fn range(expr: &Expr, penstock: &TokenStream) -> Result<TokenStream> {
    let how = || {
        Error::new(
            expr.span(),
            "`within` takes `window`, or a range with both ends, such as `-5s..=10s`",
        )
    };
    let Expr::Range(syn::ExprRange {
        start: Some(start),
        end: Some(end),
        limits: syn::RangeLimits::Closed(_),
        ..
    }) = expr
    else {
        return Err(how());
    };
    let shift = |end: &Expr| {
        let (duration, direction, sign) = match end {
            Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => {
                (Duration::of(&unary.expr)?, quote!(earlier), -1)
            }
            end => (Duration::of(end)?, quote!(later), 1),
        };
        let Duration { tokens, micros, .. } = duration;
        Ok::<_, Error>((
            quote!(#penstock::join::Shift::#direction(#tokens)),
            micros.map(|micros| sign * i128::from(micros)),
        ))
    };
    match (shift(start)?, shift(end)?) {
        ((_, Some(start)), (_, Some(end))) if start > end => {
            Err(Error::new(expr.span(), "this range is empty: write its earlier end first"))
        }
        ((start, _), (end, _)) => Ok(quote!(#start..=#end)),
    }
}

/// What follows the word `window`. Anything but a kind that is known by name is a Rust expression.
pub(super) fn window(keyword: Ident, input: ParseStream<'_>) -> Result<Window> {
    let fork = input.fork();
    let (kind, form, arguments) = match (fork.parse::<Ident>(), fork.parse::<Group>()) {
        (Ok(kind), Ok(arguments))
            if let Some((_, form)) = KINDS.iter().find(|(name, _)| kind == name) =>
        {
            (kind, form, arguments)
        }
        _ => {
            let windows = rewrite(input.parse::<Expr>()?.to_token_stream())?;
            return Ok(Window { keyword, windows, setting: None, period: None, kind: None });
        }
    };
    input.advance_to(&fork);
    let mut methods = TokenStream::new();
    while input.peek(Token![.]) {
        let (dot, name, arguments): (Token![.], Ident, Group) =
            (input.parse()?, input.parse()?, input.parse()?);
        methods.extend(rewrite(quote!(#dot #name #arguments))?);
    }
    let penstock = library(kind.span());
    let module = quote_spanned!(kind.span()=> #penstock::window);
    let (mut setting, mut calendar_period) = (None, None);
    let parser = |input: ParseStream<'_>| {
        let windows = if kind == "calendar" {
            let (period, _, zone): (Expr, Token![,], Expr) =
                (input.parse()?, input.parse()?, input.parse()?);
            let named = ["Day", "Week", "Month"].contains(&&*period.to_token_stream().to_string());
            let prefix = named.then(|| quote!(#module::Period::));
            (setting, calendar_period) = (Some(zone.clone()), Some(quote!(#prefix #period)));
            quote_spanned!(kind.span()=> #module::calendar(#prefix #period, #zone))
        } else if kind == "session" {
            let duration = Duration::parse(input)?.positive("a session's gap")?.tokens;
            setting = Some(syn::parse2(duration.clone())?);
            quote_spanned!(kind.span()=> #module::session_window(#duration))
        } else if kind == "preceding" {
            frame(&kind, input, &module)?
        } else {
            fixed(&kind, input, &module)?
        };
        input.parse::<Option<Token![,]>>()?;
        if !input.is_empty() {
            let time = "the rows' time comes from the `watermark` or `event_time` clause";
            return Err(input.error(format!("write `{kind}({form})`: {time}")));
        }
        Ok(windows)
    };
    let windows = parser.parse2(arguments.stream())?;
    let windows = quote!(#windows #methods);
    Ok(Window { keyword, windows, setting, period: calendar_period, kind: Some(kind) })
}

/// The argument of `preceding`, as a call of a function of `module`.
fn frame(kind: &Ident, input: ParseStream<'_>, module: &TokenStream) -> Result<TokenStream> {
    if input.cursor().token_stream().to_string() == "all" {
        input.parse::<Ident>()?;
        return Ok(quote_spanned!(kind.span()=> #module::preceding_all()));
    }
    let size: Expr = input.parse()?;
    if eat(input, "rows").or_else(|| eat(input, "row")).is_some() {
        return Ok(quote_spanned!(kind.span()=> #module::preceding_rows(#size)));
    }
    let how = "write `preceding(10min)` for a time, `preceding(10 rows)` or `preceding(all)`";
    let length = Duration::of(&size).map_err(|error| Error::new(error.span(), how))?.tokens;
    Ok(quote_spanned!(kind.span()=> #module::preceding(#length)))
}

/// The arguments of `tumbling` or `sliding`, as a call of that function of `module`.
fn fixed(kind: &Ident, input: ParseStream<'_>, module: &TokenStream) -> Result<TokenStream> {
    let Duration { tokens: mut arguments, micros: size, .. } =
        Duration::parse(input)?.positive("a window")?;
    if kind == "sliding" {
        let how = "write `sliding(<length>, every <slide>)`";
        input.parse::<Token![,]>().map_err(|_| Error::new(kind.span(), how))?;
        expect(input, "every", how)?;
        let Duration { tokens, micros, span } =
            Duration::parse(input)?.positive("a window's slide")?;
        if size.zip(micros).is_some_and(|(size, slide)| slide > size) {
            return Err(Error::new(
                span,
                "a window's slide cannot be longer than the window: rows between windows would be lost",
            ));
        }
        arguments.extend(quote!(, #tokens));
    }
    let mut windows = quote_spanned!(kind.span()=> #module::#kind(#arguments));
    if input.parse::<Option<Token![,]>>()?.is_some() && eat(input, "offset").is_some() {
        let offset = Duration::parse(input)?.tokens;
        windows.extend(quote_spanned!(kind.span()=> .offset(#offset)));
    }
    Ok(windows)
}
