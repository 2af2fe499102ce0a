//! One key's rows of one side, which are put in order only when the other side looks at them.
//!
//! Often it never does: an auction has many bids, and they all come after it. Such rows are just
//! added to a list and dropped from it, which takes much less time than keeping them in order.
//!
//! A key with many rows has them in pages, in order. A chunk's rows for it are put there together.

use serde::{Deserialize, Serialize};

use super::stored::{Rows, Stored};
use crate::error::Result;
use crate::record::Data;
use crate::state::{Collection, Id, Items, Pages, StateMap};

/// A list is saved and searched as a whole. So one of this length is sorted and cut into pages, if
/// its rows outlast the batch.
const LONG: usize = 1024;
/// One that would grow longer than this is cut at the end of the chunk.
const MAX_UNSORTED: usize = 16 * LONG;

/// It is saved as its rows, which are sorted as they are read back.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Waiting<T: Send + 'static> {
    pub rows: Rows<T>,
    /// `rows` is one list, in order of arrival.
    #[serde(skip)]
    is_unsorted: bool,
}

impl<T: Send + 'static> Default for Waiting<T> {
    #[inline]
    fn default() -> Self {
        Self { rows: Rows::default(), is_unsorted: false }
    }
}

impl<T: Data> Waiting<T> {
    /// Adds a row, and the key to `long_keys` if its list has now become long. A row that belongs in
    /// a page is left with `unplaced`.
    #[inline]
    pub fn add(
        &mut self,
        (key, id): (&[u8], Id),
        row: Stored<T>,
        long_keys: &mut Vec<Box<[u8]>>,
        unplaced: &mut Unplaced<T>,
    ) {
        match &mut self.rows {
            Collection::Leaf(list) if list.len() < MAX_UNSORTED => {
                self.is_unsorted = !list.is_empty();
                list.push(row);
                if list.len().is_multiple_of(LONG) {
                    long_keys.push(key.into());
                }
            }
            _ => {
                unplaced.order.push((id, row.time, unplaced.rows.len()));
                unplaced.rows.push(Some(row));
            }
        }
    }

    /// The rows in order of time. The key's value must be saved afterwards.
    #[inline]
    pub fn in_order<'a>(
        &'a mut self,
        key: &'a [u8],
        pages: &'a mut Pages<Rows<T>>,
    ) -> Result<Items<'a, Stored<T>>> {
        let mut items = Items { key, root: &mut self.rows, pages };
        if std::mem::take(&mut self.is_unsorted) {
            items.sort()?;
        }
        Ok(items)
    }

    /// Removes the rows that are `due` by the watermark, and gives when the next one is.
    #[inline]
    pub fn remove_expired(
        &mut self,
        (key, pages): (&[u8], &mut Pages<Rows<T>>),
        due: impl Fn(i64) -> i64,
        watermark: i64,
        mut unmatched: Option<&mut impl FnMut(i64, T)>,
    ) -> Result<Option<i64>> {
        if let (Collection::Leaf(list), true, None) = (&mut self.rows, self.is_unsorted, &unmatched)
        {
            list.retain(|stored| due(stored.time) > watermark);
            return Ok(list.iter().map(|stored| stored.time).min().map(due));
        }
        let expire = |Stored { time, matched, row }| {
            if let Some(unmatched) = unmatched.as_mut().filter(|_| !matched) {
                unmatched(time, row);
            }
            Ok(())
        };
        let mut rows = self.in_order(key, pages)?;
        rows.remove_while(|_| false, |stored| due(stored.time) <= watermark, expire)?;
        rows.first(|_| false, |stored| due(stored.time))
    }
}

/// The rows of a chunk that belong in pages. They can wait until the chunk ends, since its rows are
/// all of one side and are matched only against the other.
pub(super) struct Unplaced<T> {
    rows: Vec<Option<Stored<T>>>,
    /// Each row's key, time and place in `rows`.
    order: Vec<(Id, i64, usize)>,
}

impl<T: Data> Unplaced<T> {
    pub fn new() -> Self {
        Self { rows: Vec::new(), order: Vec::new() }
    }

    /// Adds each row to the `side` of its key's value.
    pub fn place<V: Send + 'static>(
        &mut self,
        keys: &mut StateMap<V>,
        side: fn(&mut V) -> &mut Waiting<T>,
        pages: &mut Pages<Rows<T>>,
    ) -> Result<()> {
        self.order.sort_unstable();
        for of_key in self.order.chunk_by(|a, b| a.0 == b.0) {
            let (key, value) = keys.edit(of_key[0].0);
            let rows = of_key.iter().filter_map(|(_, _, at)| self.rows[*at].take());
            side(value).in_order(key, pages)?.insert_sorted(rows)?;
        }
        self.order.clear();
        self.rows.clear();
        Ok(())
    }
}
