//! Keeps a row under its old key in the state, when an update changes its key and leaves out a large
//! value. Only the worker of the old key has that value.
//!
//! The ledger has two entries for each such row while it lives: where the row of a key is kept, and
//! that this place is taken. A new row whose own key is a taken place gets another.

use std::fmt::Write;

use penstock_core::connector::Ledger;
use penstock_core::connector::edit::{Action, Edit};
use penstock_core::error::Result;

use super::queue::Part;

const KEPT_AT: char = 'k';
const TAKEN: char = 't';

fn name(kind: char, key: &[u8]) -> String {
    let mut name = kind.to_string();
    key.iter().for_each(|byte| write!(name, "{byte:02x}").expect("a string takes any text"));
    name
}

/// Gives each edit the key that its row is kept under.
pub(super) fn redirect(part: &mut Part, ledger: &mut Ledger) -> Result<()> {
    if part.moves.is_empty() && ledger.keys().next().is_none() {
        return Ok(());
    }
    let mut moves = part.moves.iter().peekable();
    for (at, Edit { key, action, .. }) in part.edits.iter_mut().enumerate() {
        let place = match (moves.next_if(|(moved, _)| *moved == at), action) {
            (Some((_, from)), _) => {
                let place = release(from, ledger)?;
                keep(key, place, ledger)?
            }
            (None, Action::Delete) => release(key, ledger)?,
            (None, Action::Put(_) | Action::Patch(_)) => find(key, ledger)?,
            (None, Action::Clear) => {
                let prefixes = [KEPT_AT, TAKEN].map(|kind| name(kind, key));
                let is_cleared =
                    |name: &&str| prefixes.iter().any(|prefix| name.starts_with(prefix));
                let cleared = Vec::from_iter(ledger.keys().filter(is_cleared).map(str::to_owned));
                cleared.iter().for_each(|name| ledger.remove(name));
                continue;
            }
            // A table without a key has whole rows in its log.
            (None, _) => continue,
        };
        *key = place[..].into();
    }
    Ok(())
}

/// Where the row of `key` is kept, or is to be.
fn find(key: &[u8], ledger: &mut Ledger) -> Result<Vec<u8>> {
    if let Some(place) = ledger.get(&name(KEPT_AT, key))? {
        return Ok(place);
    }
    // No key is longer than its cells, so each number after it makes a place that is no row's own.
    let others = (0_u64..).map(|nth| [key, &nth.to_be_bytes()].concat());
    let mut places = std::iter::once(key.to_vec()).chain(others);
    let place =
        places.find(|place| !ledger.contains(&name(TAKEN, place))).expect("they have no end");
    keep(key, place, ledger)
}

fn keep(key: &[u8], place: Vec<u8>, ledger: &mut Ledger) -> Result<Vec<u8>> {
    if place != key {
        ledger.insert(&name(KEPT_AT, key), &place)?;
        ledger.insert(&name(TAKEN, &place), &true)?;
    }
    Ok(place)
}

/// Forgets where the row of `key` is kept, and gives that place.
fn release(key: &[u8], ledger: &mut Ledger) -> Result<Vec<u8>> {
    let Some(place) = ledger.get::<Vec<u8>>(&name(KEPT_AT, key))? else { return Ok(key.to_vec()) };
    ledger.remove(&name(KEPT_AT, key));
    ledger.remove(&name(TAKEN, &place));
    Ok(place)
}
