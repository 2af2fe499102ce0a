//! The values in one key's frame, for the columns of `over` whose merged states would be as large as
//! the frame. Each such column has them in order of their bytes, where one costs a logarithm to find.

use serde::{Deserialize, Serialize};

use crate::codec::Encoded;
use crate::error::Result;
use crate::state::{At, Collection, Items, Pages, Visit};

/// A value, and how many rows of the frame have it.
pub(crate) type ValueCopies = At<Encoded, u64>;

/// What one row has given one column.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FrameValue {
    column: usize,
    bytes: Encoded,
}

/// One key's values, by column.
pub struct FrameValues<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) columns: &'a mut Vec<Collection<ValueCopies>>,
    pub(crate) pages: &'a mut Pages<Collection<ValueCopies>>,
    /// What has been added since this was last taken.
    pub(crate) added: Vec<FrameValue>,
}

opaque_debug!(FrameValues<'a>);

impl FrameValues<'_> {
    fn of(&mut self, column: usize) -> Items<'_, ValueCopies> {
        if self.columns.len() <= column {
            self.columns.resize_with(column + 1, Collection::default);
        }
        Items { key: self.key, root: &mut self.columns[column], pages: self.pages }
    }

    pub(super) fn add(&mut self, column: usize, bytes: Encoded) -> Result<()> {
        self.added.push(FrameValue { column, bytes: bytes.clone() });
        self.of(column).insert_or_merge(At { place: bytes, value: 1 }, |known, _| {
            known.value += 1;
            Ok(())
        })
    }

    /// Removes one copy of a value, if it still has any.
    pub(crate) fn remove(&mut self, FrameValue { column, bytes }: FrameValue) -> Result<()> {
        let mut is_removed = false;
        self.of(column).scan(
            |other| *other < bytes,
            |At { place, value: copies }| {
                if *place != bytes || std::mem::replace(&mut is_removed, true) {
                    return Ok(Visit::Stop);
                }
                *copies -= 1;
                Ok(if *copies == 0 { Visit::Remove } else { Visit::Changed })
            },
        )
    }

    pub(crate) fn clear(&mut self) -> Result<()> {
        (0..self.columns.len()).try_for_each(|column| self.of(column).clear())
    }

    /// The number of distinct values.
    pub(super) fn len(&self, column: usize) -> usize {
        self.columns.get(column).map_or(0, Collection::len)
    }

    pub(super) fn nth(&mut self, column: usize, place: usize) -> Result<Encoded> {
        let found = self.of(column).nth(place, |value| value.place.clone())?;
        Ok(found.expect("the column has so many values"))
    }

    pub(super) fn each(
        &mut self,
        column: usize,
        mut each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.of(column).scan(|_| false, |value| each(&value.place).map(|()| Visit::Next))
    }

    /// Removes the column's first value and gives it, if it starts with `prefix`.
    pub(super) fn take_first(&mut self, column: usize, prefix: &[u8]) -> Result<Option<Encoded>> {
        let mut first = None;
        self.of(column).remove_while(
            |_| false,
            |value| value.place.starts_with(prefix),
            |value| {
                first = Some(value.place);
                Ok(())
            },
        )?;
        Ok(first)
    }
}
