//! Which names are in scope at each step, and which of their fields anything after it needs.

use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, Result};

use super::ast::{Kind, Query, Row, Step, Window, conjuncts};
use super::calls::first_await;
use super::uses::{Name, Use, Uses, bound_by, path_of};

/// What the lowering needs to know of one step.
pub(super) struct Scope {
    /// The names in scope before the step.
    pub before: Vec<Name>,
    /// The names in scope after it.
    pub after: Vec<Name>,
    /// The names that earlier steps have dropped.
    pub dropped: Vec<Ident>,
    /// What later steps use of `after`.
    pub live: Uses,
    /// What the step stores or passes on, of `before` and of a join's right side.
    pub carried: Uses,
    /// Whether the rows before it are those of closed windows, and `window` is the window of each.
    pub follows_windows: bool,
}

/// `names` and then the `new` ones, which shadow them.
fn with(names: &[Name], new: Vec<Name>) -> Vec<Name> {
    let kept = names.iter().filter(|name| new.iter().all(|new| new.ident != name.ident));
    kept.cloned().chain(new.iter().cloned()).collect()
}

/// The names that a step adds to those in scope.
pub(super) fn binds(kind: &Kind) -> Vec<Name> {
    match kind {
        Kind::Let(local, _) => bound_by(&local.pat),
        Kind::ArrivalTime(name) => name.iter().map(Name::new).collect(),
        Kind::Over(all, _) => all.iter().map(|each| Name::new(&each.name)).collect(),
        Kind::For(pattern, _) => bound_by(pattern),
        Kind::Where(test) => {
            let bound = |part: &Expr| {
                if let Expr::Let(test) = part { bound_by(&test.pat) } else { Vec::new() }
            };
            conjuncts(test).into_iter().map(bound).fold(Vec::new(), |all, new| with(&all, new))
        }
        Kind::Top(top) => top.rank.iter().map(Name::new).collect(),
        _ => Vec::new(),
    }
}

/// The expressions that a step evaluates for each row.
fn row_exprs(step: &Step) -> Vec<&Expr> {
    let mut exprs: Vec<&Expr> = match &step.kind {
        Kind::Let(local, _) => local
            .init
            .iter()
            .flat_map(|init| [Some(&*init.expr), init.diverge.as_ref().map(|d| &*d.1)])
            .flatten()
            .collect(),
        Kind::Where(expr)
        | Kind::For(_, expr)
        | Kind::Time(expr, _)
        | Kind::Select(_, Row::Value(expr)) => vec![expr],
        Kind::Select(_, Row::Record(fields)) => fields.iter().map(|(_, value)| value).collect(),
        Kind::Join(join) => {
            join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.condition).collect()
        }
        Kind::Distinct(by, _) => by.iter().collect(),
        Kind::Aggregate(all) | Kind::Over(all, _) => {
            all.iter().flat_map(|each| each.arguments.iter().chain(&each.condition)).collect()
        }
        Kind::Top(top) => top.by.iter().map(|order| &order.by).chain(&top.per).collect(),
        Kind::Latest(latest) => {
            let order = latest.order.iter().map(|order| &order.by);
            latest.by.iter().chain(order).chain(&latest.deletes).collect()
        }
        Kind::OrderBy(orders) => orders.iter().map(|order| &order.by).collect(),
        Kind::Union(_) | Kind::Process(_) | Kind::Limit(_) | Kind::ArrivalTime(_) => Vec::new(),
    };
    exprs.extend(step.keys.iter().map(|(_, key)| key));
    exprs.extend(step.window.iter().flat_map(|window| &window.setting));
    exprs.extend(step.keep.iter().flatten());
    exprs
}

fn right_names(step: &Step) -> Vec<Name> {
    if let Kind::Join(join) = &step.kind { bound_by(&join.pattern) } else { Vec::new() }
}

fn key_names(step: &Step) -> Vec<Name> {
    step.keys.iter().map(|(name, _)| Name::new(name)).collect()
}

fn names_after(step: &Step, before: &[Name]) -> Vec<Name> {
    let window = step.window.iter().map(|window| Name::new(&window.keyword)).collect();
    let kept = |mut names: Vec<Name>| {
        names.retain(|name| {
            step.keep.as_ref().is_none_or(|keep| Uses::of_all(keep).get(&name.ident).is_some())
        });
        names
    };
    match &step.kind {
        Kind::Let(..) | Kind::Where(_) | Kind::For(..) => with(before, binds(&step.kind)),
        Kind::Over(..) => with(&with(&kept(before.to_vec()), key_names(step)), binds(&step.kind)),
        Kind::Aggregate(all) => {
            let names =
                step.keys.iter().map(|(name, _)| name).chain(all.iter().map(|each| &each.name));
            with(&Vec::from_iter(window), names.map(Name::new).collect())
        }
        Kind::Process(process) => bound_by(&process.pattern),
        Kind::Select(Some(pattern), _) => bound_by(pattern),
        Kind::Select(None, _) => Vec::new(),
        Kind::Join(join) if join.binds_right() => {
            with(&kept(with(before, right_names(step))), window)
        }
        _ => with(&with(&kept(before.to_vec()), window), binds(&step.kind)),
    }
}

/// What to write for a field that `step` has grouped by, if `used` names one.
fn as_key(used: &Use, step: &Step) -> Option<String> {
    step.keys.iter().find_map(|(name, key)| {
        let path = path_of(key).filter(|path| *path[0] == used.ident)?;
        path[1..].iter().try_fold(used, |used, field| used.fields.get(field))?;
        let path: Vec<_> = path.iter().map(ToString::to_string).collect();
        Some(format!("the key `{}` is now `{name}`", path.join(".")))
    })
}

/// Refuses a step that uses a dropped name, or whose own names do not fit those in scope.
fn check(step: &Step, before: &[Name], dropped: &[(Ident, &Step)]) -> Result<()> {
    let awaited = row_exprs(step).into_iter().find_map(first_await);
    if let Some(span) = awaited.filter(|_| !matches!(step.kind, Kind::Let(_, Some(_)))) {
        let how = "only the value of a `let` can await: write `let <name> = <call>.await;` before this clause";
        return Err(Error::new(span, how));
    }
    let right = right_names(step);
    for used in Uses::of_all(row_exprs(step))
        .among(&with(before, right.clone()), false)
        .iter()
        .filter(|used| !used.guessed)
    {
        if let Some((name, by)) = dropped.iter().rfind(|(name, _)| *name == used.ident) {
            let renamed = as_key(used, by);
            let advice = match by.kind {
                Kind::Aggregate(_) if let Some(renamed) = &renamed => renamed,
                Kind::Aggregate(_) => {
                    "only its keys, its aggregates and `window` are; group by it, or aggregate it, as with `first(..)`"
                }
                Kind::Process(..) => "only what the processor emits is",
                Kind::Select(..) => "only what it selects is",
                Kind::Join(_) if by.keep.is_none() => {
                    "a semi or anti join keeps only its left side"
                }
                _ => "only what its `keep` lists is",
            };
            let step = if matches!(by.kind, Kind::Join(_)) {
                "join".to_owned()
            } else {
                by.keyword.to_string()
            };
            return Err(Error::new(
                used.ident.span(),
                format!("`{name}` is not in scope after `{step}`: {advice}"),
            ));
        }
    }
    let in_scope =
        |path: Vec<&Ident>| before.iter().chain(&right).any(|name| name.ident == *path[0]);
    if let Some(path) = step.keep.iter().flatten().find(|path| !path_of(path).is_some_and(in_scope))
    {
        return Err(Error::new(
            path.span(),
            "`keep` takes names in scope and their fields, such as `keep a, b.c`",
        ));
    }
    let wrong = |message| Err(Error::new(step.keyword.span(), message));
    match &step.kind {
        Kind::Union(_) if before.len() != 1 => wrong(
            "`union` needs one row, and several names are in scope: put `select <name> = <row>;` before it",
        ),
        Kind::Aggregate(all) | Kind::Over(all, _) => {
            let names: Vec<_> = step
                .keys
                .iter()
                .map(|(name, _)| name)
                .chain(all.iter().map(|each| &each.name))
                .collect();
            let again = names.iter().enumerate().find(|(at, name)| names[..*at].contains(name));
            again.map_or(Ok(()), |(_, name)| {
                Err(Error::new(name.span(), format!("two keys or aggregates are called `{name}`")))
            })
        }
        _ => match right.iter().find(|name| before.iter().any(|left| left.ident == name.ident)) {
            Some(Name { ident, .. }) => Err(Error::new(
                ident.span(),
                format!("`{ident}` is already a name of the left side: choose another"),
            )),
            None => Ok(()),
        },
    }
}

/// What a step must take with it, given what is `live` after it.
fn carried(step: &Step, before: &[Name], live: &Uses) -> Uses {
    let right = right_names(step);
    let mut rebound = key_names(step);
    rebound.extend(step.window.iter().map(|window| Name::new(&window.keyword)));
    let mut carried = match (&step.keep, &step.kind) {
        (Some(keep), _) => Uses::of_all(keep),
        (_, Kind::Union(_) | Kind::Process(..)) => Uses::whole(before),
        (_, Kind::Aggregate(_) | Kind::Select(..)) => Uses::default(),
        _ => live.among(&rebound, false).among(&binds(&step.kind), false),
    };
    if step.keep.is_none() {
        // A late row goes to its sink whole.
        [before, &right]
            .iter()
            .zip(&step.late)
            .for_each(|(side, _)| carried.add(&Uses::whole(*side)));
    }
    if let Kind::Join(join) = &step.kind {
        // An `Option` has no fields to pick.
        for (side, optional) in [(before, join.left_optional()), (&right, join.right_optional())] {
            carried.add(&Uses::whole(
                side.iter().filter(|name| optional && live.get(&name.ident).is_some()),
            ));
        }
        carried.add(&Uses::of_all(&join.condition));
    }
    carried
}

/// What the query uses of its `from` names, and a scope for each step.
pub(super) fn analyze(query: &Query) -> Result<(Uses, Vec<Scope>)> {
    let (mut scopes, mut names, mut dropped) = (Vec::new(), bound_by(&query.from.0), Vec::new());
    // The rows are those of closed windows, and `window` is the window of each.
    let mut closed_window = false;
    for step in &query.steps {
        check(step, &names, &dropped)?;
        let follows_windows = closed_window;
        let after = names_after(step, &names);
        let is_in = |names: &[Name], ident: &Ident| names.iter().any(|name| name.ident == *ident);
        closed_window = match step.kind {
            Kind::Aggregate(_) => step.window.is_some(),
            Kind::Top(_) => step.window.is_some() || closed_window,
            Kind::Let(..) | Kind::Where(_) | Kind::For(..) => {
                closed_window && binds(&step.kind).iter().all(|name| name.ident != "window")
            }
            _ => false,
        } && after.iter().any(|name| name.ident == "window");
        let shadowed = dropped.iter().map(|(name, _): &(Ident, _)| name.clone()).collect();
        dropped
            .extend(names.iter().cloned().chain(right_names(step)).map(|name| (name.ident, step)));
        dropped.retain(|(name, _)| !is_in(&after, name));
        let (before, live, carried) =
            (std::mem::replace(&mut names, after.clone()), Uses::default(), Uses::default());
        scopes.push(Scope { before, after, dropped: shadowed, live, carried, follows_windows });
    }
    // What a step must carry depends on the steps after it, so this pass runs backwards.
    let mut live = Uses::whole(&names);
    for (step, scope) in query.steps.iter().zip(&mut scopes).rev() {
        scope.carried = carried(step, &scope.before, &live);
        let mut needed = scope.carried.clone();
        needed.add(&Uses::of_all(row_exprs(step)));
        match &step.kind {
            Kind::Distinct(by, _) if by.is_empty() => needed.add(&Uses::whole(&scope.before)),
            Kind::Top(_) if step.window.is_none() && scope.follows_windows => {
                needed.add(&Uses::whole(scope.before.iter().filter(|name| name.ident == "window")))
            }
            _ => {}
        }
        scope.live = std::mem::replace(&mut live, needed.among(&scope.before, true));
    }
    Ok((live, scopes))
}

/// A window's gap or zone, if it reads the row.
pub(super) fn setting_of_row<'w>(window: &'w Window, scope: &Scope) -> Option<&'w Expr> {
    let reads_row = |it: &&Expr| Uses::of(it).among(&scope.before, true).iter().next().is_some();
    window.setting.as_ref().filter(reads_row)
}
