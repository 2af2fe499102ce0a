//! Plays a test again and again, with a crash one operation later each time.

use std::any::Any;
use std::fmt::Debug;

use penstock_core::error::{Context, Error, ErrorKind, Result};
use penstock_core::record::Data;

use super::world::{Action, Recipe, World};

/// An output of any row type.
pub(super) trait Compare: Any {
    fn gather(&mut self);
    fn difference(&self, undisturbed: &dyn Any) -> Option<String>;
}

/// In words, how `rows` differ from `expected`, whatever their order.
pub(super) fn difference<T: PartialEq + Debug>(rows: &[T], expected: &[T]) -> Option<String> {
    const SHOWN: usize = 5;
    // A row with a NaN in it equals nothing, not even itself.
    #[expect(clippy::eq_op)]
    let same = |a: &T, b: &T| a == b || a != a && format!("{a:?}") == format!("{b:?}");
    let (mut missing, mut extra) = (expected.iter().rev().collect::<Vec<_>>(), Vec::new());
    for row in rows {
        match missing.iter().rposition(|other| same(row, other)) {
            Some(at) => drop(missing.remove(at)),
            None => extra.push(row),
        }
    }
    missing.reverse();
    let told = |(rows, what): (Vec<&T>, &str)| match rows.len() {
        0 => None,
        1..=SHOWN => Some(format!("{what} {rows:?}")),
        all => Some(format!("{what} {:?} and {} more", &rows[..SHOWN], all - SHOWN)),
    };
    let parts: Vec<_> = [(missing, "lacks"), (extra, "has in excess")].map(told).into();
    parts.into_iter().flatten().reduce(|first, second| format!("{first}, and {second}"))
}

/// A world that has played the whole script, and where its crash was.
struct Played<T>(World<T>, Option<String>);

impl<T: Data + PartialEq + Debug> Played<T> {
    /// A drain at the end brings out what the state still holds.
    fn of(recipe: &Recipe<'_, T>, script: &[Action], operations: Option<u64>) -> Result<Self> {
        let (mut world, mut crash, mut steps) = (World::new(recipe, operations)?, None, 0);
        for action in script.iter().chain([&Action::Drain]) {
            steps += usize::from(matches!(action, Action::Step));
            let outcome = world.play(recipe, action);
            if let Some(operation) = world.crashed_at.take() {
                let during = match action {
                    Action::Drain => "in the drain".to_owned(),
                    Action::Restart => format!("in the start before step {}", steps + 1),
                    _ => format!("in step {steps}"),
                };
                crash = Some(format!("after a crash {during}, just before {operation}"));
            }
            outcome.context(|| crash.clone().unwrap_or_else(|| "played again".to_owned()))?;
            if matches!(action, Action::Drain) {
                break;
            }
        }
        Ok(Self(world, crash))
    }

    fn difference(&self, undisturbed: &Self) -> Option<String> {
        let (world, other) = (&self.0, &undisturbed.0);
        let (outputs, others) = (world.session.outputs.borrow(), other.session.outputs.borrow());
        let further = || {
            let mut pairs = outputs.iter().filter_map(|(name, own)| Some((own, others.get(name)?)));
            pairs.find_map(|(own, other)| own.difference(&**other))
        };
        let main = world.results.difference(&other.results);
        (main.map(|how| format!("the output {how}")))
            .or_else(|| further().map(|how| format!("a further output {how}")))
    }
}

/// Gives the number of crashes that were tried.
pub(super) fn check<T: Data + PartialEq + Debug>(
    recipe: &Recipe<'_, T>,
    script: &[Action],
) -> Result<u64> {
    let undisturbed = Played::of(recipe, script, None)?;
    let unsteady = |how| {
        let message = format!(
            "two runs with no crash differ, so the query is not deterministic: in the second, {how}"
        );
        Err(Error::new(ErrorKind::User, message))
    };
    if let Some(how) = Played::of(recipe, script, None)?.difference(&undisturbed) {
        return unsteady(how);
    }
    let mut crashes = 0;
    loop {
        let played = Played::of(recipe, script, Some(crashes))?;
        match (&played.1, played.difference(&undisturbed)) {
            (Some(crash), Some(how)) => {
                return Err(Error::new(ErrorKind::User, format!("{crash}, {how}")));
            }
            (Some(_), None) => crashes += 1,
            (None, how) => return how.map_or(Ok(crashes), unsteady),
        }
    }
}
