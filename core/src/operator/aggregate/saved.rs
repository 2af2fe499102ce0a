//! What can be done with an aggregate's saved entries without its query.

use std::collections::{BTreeMap, HashMap};

use super::pane::{PARTS, Part, SavedPane};
use crate::aggregate::{SavedColumn, split_saved};
use crate::codec::{OwnedKey, damaged, decode_fields, decode_key, put_bytes};
use crate::error::Result;
use crate::record::Data;
use crate::state::Entry;
use crate::window::{Span, Window};

/// A saved value of an aggregate's `table`, in which each aggregate that is in `renames` has its
/// new name, or is left out if it has none.
pub fn rename_aggregates(
    table: &str,
    value: &[u8],
    renames: &BTreeMap<String, Option<String>>,
) -> Result<Vec<u8>> {
    let renamed = |columns: &[SavedColumn<'_>]| {
        let mut kept = Vec::new();
        for SavedColumn { name, state } in columns {
            if let Some(name) = renames.get(*name).map_or(Some(*name), Option::as_deref) {
                put_bytes(&mut kept, name.as_bytes());
                kept.extend_from_slice(state);
            }
        }
        kept
    };
    let mut out = Vec::new();
    if table == PARTS {
        let part = Part::read(value)?;
        Part { columns: renamed(&split_saved(&part.columns)?).into(), ..part }.write(&mut out);
        return Ok(out);
    }
    let Some(panes) = SavedPane::read_all(value) else { return Ok(value.to_vec()) };
    for pane in panes {
        let SavedPane { span, columns, newest_part } = pane?;
        SavedPane::write(span, &mut renamed(&columns), newest_part, &mut out)?;
    }
    Ok(out)
}

/// Gives the panes in each entry of an aggregate, with its aggregates' states as the fields of `A`.
/// It must be given the entries in the order of their tables' names.
#[expect(clippy::type_complexity, reason = "an alias would hide the row from the reader")]
pub fn saved_panes<K: OwnedKey, A: Data>()
-> impl FnMut(&str, Entry<'_>) -> Result<Vec<(K, Option<Window>, A)>> + Send {
    let mut parts = HashMap::<Vec<u8>, Part>::new();
    move |table, entry| {
        let (key, value) = (entry.owner(), entry.value.unwrap_or_default());
        if table == PARTS {
            parts.insert(entry.key.to_vec(), Part::read(value)?);
            return Ok(Vec::new());
        }
        let row = |pane: Result<SavedPane<'_>>| {
            let SavedPane { span, mut columns, mut newest_part } = pane?;
            while let Some(number) = newest_part {
                let part = parts.get(&[key, &number.to_le_bytes()].concat());
                let part = part.ok_or_else(|| damaged("a page of state is missing"))?;
                columns.extend(split_saved(&part.columns)?);
                newest_part = part.previous;
            }
            let oldest_first = columns.iter().rev().map(|column| (column.name, column.state));
            let window = (span != Span::NO_WINDOW).then(|| Window::of(span));
            Ok((decode_key(key)?, window, decode_fields(oldest_first)?))
        };
        SavedPane::read_all(value).into_iter().flatten().map(row).collect()
    }
}
