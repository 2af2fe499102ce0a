//! A parsed query. A `window`, a `group by` and the clauses that modify a step are part of that step.

use proc_macro2::{Span, TokenStream};
use syn::{BinOp, Expr, Ident, Local, Pat};

pub(super) struct Query {
    /// The values that closures may name: outer variables, or new names with their values.
    pub with: Vec<(Ident, Option<Expr>)>,
    /// The pattern of a row, and the dataset.
    pub from: (Pat, Expr),
    pub steps: Vec<Step>,
    /// Each is a method of the writer and its argument.
    pub tail: Vec<(Ident, TokenStream)>,
}

pub(super) struct Step {
    /// The clause's first word.
    pub keyword: Ident,
    pub kind: Kind,
    /// The `window` clause before it, if it uses one.
    pub window: Option<Window>,
    /// The names and values of the `group by` before it.
    pub keys: Vec<(Ident, Expr)>,
    /// The name under which its state is saved.
    pub name: Option<Expr>,
    /// The text of each `was`, which says what the step was before an edit.
    pub was: Vec<Expr>,
    /// The sink of `late into`, or after a join one for each side.
    pub late: Vec<Expr>,
    /// The names and fields that it stores, if the user has listed them.
    pub keep: Option<Vec<Expr>>,
}

pub(super) enum Kind {
    /// With its limits, if it awaits something.
    Let(Box<Local>, Option<Limits>),
    Where(Expr),
    For(Pat, Expr),
    /// An event time, and the watermark's delay if there is one.
    Time(Expr, Option<TokenStream>),
    /// With the name of the time, if it has one.
    ArrivalTime(Option<Ident>),
    Join(Box<Join>),
    Union(Expr),
    Distinct(Vec<Expr>, Memory),
    Aggregate(Vec<Aggregate>),
    /// Its columns, and the `window` before it, once that has been put with it.
    Over(Vec<Aggregate>, TokenStream),
    Process(Box<Process>),
    Latest(Box<Latest>),
    Top(Box<Top>),
    OrderBy(Vec<Order>),
    Limit(Expr),
    /// With a pattern, the query goes on.
    Select(Option<Pat>, Row),
}

pub(super) struct Window {
    /// The word `window`, which is also the name that it binds.
    pub keyword: Ident,
    /// The windows, as an expression.
    pub windows: TokenStream,
    /// A session's gap or a calendar's zone, which may be of the row.
    pub setting: Option<Expr>,
    /// A calendar's period.
    pub period: Option<TokenStream>,
    /// The word for its kind, if it is one that is known by name.
    pub kind: Option<Ident>,
}

/// What follows the value of a `let` that awaits something.
#[derive(Default)]
pub(super) struct Limits {
    /// The calls of `Calls`' methods.
    pub methods: TokenStream,
}

pub(super) struct Process {
    pub pattern: Pat,
    pub processor: Expr,
    pub in_time_order: bool,
    /// The table of `starting from`.
    pub first_state: Option<Expr>,
}

pub(super) struct Join {
    /// `Inner`, `Left` and so on.
    pub kind: Ident,
    pub pattern: Pat,
    pub dataset: Expr,
    /// The first and the last token after `on`.
    pub on_ends: (Span, Span),
    /// Each left key and its right one.
    pub on: Vec<(Expr, Expr)>,
    pub within: Within,
    pub condition: Option<Expr>,
}

impl Join {
    pub fn left_optional(&self) -> bool {
        self.kind == "Right" || self.kind == "Full"
    }

    pub fn right_optional(&self) -> bool {
        self.kind == "Left" || self.kind == "Full"
    }

    pub fn binds_right(&self) -> bool {
        self.kind != "Semi" && self.kind != "Anti"
    }
}

/// How near in time the rows of a join must be. A span is that of the word `within`.
pub(super) enum Within {
    AnyTime,
    Range(Span, TokenStream),
    Window(Span),
    /// The span is that of `as of`. With how old a version may be.
    AsOf(Span, Option<TokenStream>),
}

/// For how long a `distinct` remembers.
pub(super) enum Memory {
    Always,
    Watermark,
    For(TokenStream),
}

pub(super) struct Aggregate {
    pub name: Ident,
    pub was: Vec<Expr>,
    /// The aggregator's function, as it was written.
    pub function: String,
    /// The aggregator, as an expression. For `lag`, how many rows it goes back.
    pub aggregator: TokenStream,
    /// The library's check on the last argument of a built-in one.
    pub check: Option<&'static str>,
    pub arguments: Vec<Expr>,
    pub condition: Option<Expr>,
}

impl Aggregate {
    pub fn is_lag(&self) -> bool {
        self.function == "lag"
    }
}

pub(super) struct Order {
    pub by: Expr,
    pub descending: bool,
}

pub(super) struct Top {
    pub count: Expr,
    pub by: Vec<Order>,
    pub ties: bool,
    pub per: Vec<Expr>,
    /// The name of each row's rank.
    pub rank: Option<Ident>,
}

pub(super) struct Latest {
    pub by: Vec<Expr>,
    pub order: Vec<Order>,
    /// The condition of `delete if`.
    pub deletes: Option<Expr>,
}

/// What a `select` makes.
pub(super) enum Row {
    Value(Expr),
    Record(Vec<(Ident, Expr)>),
}

/// The parts of `a && b && c`.
pub(super) fn conjuncts(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::Binary(both) if matches!(both.op, BinOp::And(_)) => {
            [conjuncts(&both.left), conjuncts(&both.right)].concat()
        }
        other => vec![other],
    }
}
