//! `distinct`.

use std::sync::Arc;

use super::route::InOrder;
use super::{Closing, NamedTable, Operator, StepContext};
use crate::chunk::{Chunk, KeyRef};
use crate::error::Result;
use crate::state::{BySerde, Collection, Found, Id, Items, NEVER, Pages, StateMap};
use crate::time::Boundaries;

/// The table of the keys that are remembered.
pub(super) const SEEN: &str = "seen";

/// The rows that one kept row makes duplicates.
#[derive(Clone, Copy)]
pub(crate) struct Reach {
    /// Those up to this long after it.
    pub after: i64,
    /// Those up to this long before it, if they come after it.
    pub before: i64,
}

impl Reach {
    /// The last time that a row kept at `time` makes a duplicate.
    #[inline]
    fn end(self, time: i64) -> i64 {
        time.saturating_add(self.after).min(NEVER - 1)
    }
}

/// Passes on the first row of each key, and with a `reach` each row that no kept row reaches.
///
/// A key is due at the last time that would be dropped. Once the watermark is past that, any row that
/// is not late would be passed on, so evicting the key changes no result.
pub(crate) struct Dedup<V> {
    reach: Option<Reach>,
    boundaries: Boundaries,
    waiting: InOrder<V>,
    /// A key's due time is the end of the reach of its latest kept row.
    seen: StateMap<()>,
    earlier: EarlierRows,
}

impl<V> Dedup<V> {
    pub fn new(reach: Option<Reach>, boundaries: Boundaries) -> Self {
        Self {
            reach,
            boundaries,
            waiting: InOrder::default(),
            seen: StateMap::default(),
            earlier: EarlierRows::new(),
        }
    }

    /// Whether a row of a known key is kept, which is then noted.
    #[inline]
    fn keeps_another(&mut self, id: Id, key: KeyRef<'_>, time: i64, previous: i64) -> Result<bool> {
        let Some(reach) = self.reach.filter(|_| self.boundaries.by_row_time) else {
            return Ok(false);
        };
        let (end, own_end) = (self.seen.due(id), reach.end(time));
        if time > end {
            self.seen.set_due(id, own_end);
            if end >= previous {
                self.earlier.add(key, end)?;
            }
            return Ok(true);
        }
        let latest_end = own_end.saturating_add(reach.before);
        let is_new = end > latest_end && !self.earlier.has_end(key, time, latest_end)?;
        if is_new {
            self.earlier.add(key, own_end)?;
        }
        Ok(is_new)
    }
}

/// Where the reaches of each key's other kept rows end, until the watermark is past them.
///
/// They matter in a backlog, where one host's file is read up to the evening before another's
/// morning. The morning's rows are no duplicates of the evening's, but may be of the first host's morning.
struct EarlierRows {
    roots: StateMap<Collection<i64>>,
    pages: Pages<Collection<i64>>,
}

impl EarlierRows {
    fn new() -> Self {
        let codec = Arc::new(BySerde { rows: Collection::len, heap: Collection::heap });
        Self { roots: StateMap::with_codec(codec.clone()), pages: Pages::new(codec) }
    }

    fn ends(&mut self, id: Id) -> Items<'_, i64> {
        let (key, root) = self.roots.edit_unsaved(id);
        Items { key, root, pages: &mut self.pages }
    }

    fn add(&mut self, key: KeyRef<'_>, end: i64) -> Result<()> {
        let found = self.roots.find(key)?;
        let id = found.unwrap_or_else(|| self.roots.insert(key, Collection::default()));
        self.roots.set_due(id, end.min(self.roots.due(id)));
        self.ends(id).insert(end)
    }

    /// Whether one of a key's reaches ends at these times or between them.
    fn has_end(&mut self, key: KeyRef<'_>, from: i64, through: i64) -> Result<bool> {
        let Some(id) = self.roots.find(key)? else { return Ok(false) };
        Ok(self.ends(id).first(|end| *end < from, |end| *end <= through)? == Some(true))
    }

    fn remove_expired(&mut self, through: i64) -> Result<()> {
        self.roots.start_expiry(through);
        while let Some(due) = self.roots.next_expired()? {
            for id in due {
                let mut ends = self.ends(id);
                ends.remove_while(|_| false, |end| *end <= through, |_| Ok(()))?;
                match ends.first(|_| false, |end| *end)? {
                    Some(next) => self.roots.set_due(id, next),
                    None => drop(self.roots.remove(id)),
                }
            }
        }
        Ok(())
    }
}

impl<V: Clone + Send + 'static> Operator for Dedup<V> {
    fn push(&mut self, _: usize, chunk: Chunk, _: &mut StepContext) -> Result<()> {
        self.waiting.push(chunk);
        Ok(())
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        for chunk in self.waiting.take() {
            let mut out = Vec::with_capacity(chunk.rows.len());
            let mut rows = self.seen.look_up(&chunk.keys, chunk.rows)?;
            while let Some(Found { key, entry, stamp, value }) = rows.next(&self.seen) {
                let key = key.of(&chunk.keys);
                if let Some(id) = entry {
                    if !self.keeps_another(id, key, stamp.time, cx.previous)? {
                        cx.counts.duplicate += 1;
                        continue;
                    }
                } else {
                    let id = self.seen.insert(key, ());
                    if let Some(reach) = self.reach {
                        self.seen.set_due(id, reach.end(stamp.time));
                    }
                }
                out.push((stamp, value));
            }
            cx.emit_rows(out);
        }
        if closing.evicts {
            let through = cx.watermark.saturating_sub(self.boundaries.tie);
            self.seen.remove_expired(through)?;
            self.earlier.remove_expired(through)?;
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        vec![
            NamedTable::new(SEEN, &mut self.seen),
            NamedTable::new("earlier", &mut self.earlier.roots),
            NamedTable::new("earlier-pages", self.earlier.pages.table()),
        ]
    }
}
