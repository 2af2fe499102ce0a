//! Plays a test again and again, with a crash one operation later each time.

use std::fmt::Debug;

use penstock_core::error::{Context, Error, ErrorKind, Result};
use penstock_core::record::Data;

use super::output::Compare;
use super::playthrough::{Action, Playthrough, TestSetup};

/// A playthrough of the whole script.
struct Played<T> {
    playthrough: Playthrough<T>,
    /// Where it crashed, in words. `None` if the script ended before the planned crash.
    crash: Option<String>,
}

impl<T: Data + PartialEq + Debug> Played<T> {
    /// A drain at the end brings out what the state still holds.
    fn of(setup: &TestSetup<'_, T>, script: &[Action], operations: Option<u64>) -> Result<Self> {
        let (mut playthrough, mut crash, mut steps) =
            (Playthrough::new(setup, operations)?, None, 0);
        for action in script.iter().chain([&Action::Drain]) {
            steps += usize::from(matches!(action, Action::Step));
            let outcome = playthrough.play(setup, action);
            if let Some(operation) = playthrough.crashed_at.take() {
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
        Ok(Self { playthrough, crash })
    }

    fn difference(&self, undisturbed: &Self) -> Option<String> {
        let (playthrough, other) = (&self.playthrough, &undisturbed.playthrough);
        let (outputs, others) =
            (playthrough.session.outputs.borrow(), other.session.outputs.borrow());
        let further = || {
            let mut pairs = outputs.iter().filter_map(|(name, own)| Some((own, others.get(name)?)));
            pairs.find_map(|(own, other)| own.difference(&**other))
        };
        let main = playthrough.results.difference(&other.results);
        (main.map(|how| format!("the output {how}")))
            .or_else(|| further().map(|how| format!("a further output {how}")))
    }
}

/// Gives the number of crashes that were tried.
pub(super) fn check<T: Data + PartialEq + Debug>(
    setup: &TestSetup<'_, T>,
    script: &[Action],
) -> Result<u64> {
    let undisturbed = Played::of(setup, script, None)?;
    let nondeterministic = |how| {
        let message = format!(
            "two runs with no crash differ, so the query is not deterministic: in the second, {how}"
        );
        Err(Error::new(ErrorKind::User, message))
    };
    if let Some(how) = Played::of(setup, script, None)?.difference(&undisturbed) {
        return nondeterministic(how);
    }
    let mut crashes = 0;
    loop {
        let played = Played::of(setup, script, Some(crashes))?;
        match (&played.crash, played.difference(&undisturbed)) {
            (Some(crash), Some(how)) => {
                return Err(Error::new(ErrorKind::User, format!("{crash}, {how}")));
            }
            (Some(_), None) => crashes += 1,
            (None, how) => return how.map_or(Ok(crashes), nondeterministic),
        }
    }
}
