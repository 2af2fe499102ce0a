//! The state of the aggregators that keep every value, which is saved in parts.

use std::hash::Hash;

use foldhash::HashSet;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::state::{allocation, heap_of, room_of};

/// Values are set aside once there are this many. Until then they are saved again with each change.
const VALUES_IN_A_PART: usize = 128;

/// How an aggregator's state `S` is cut into parts that are saved only once.
pub struct InParts<S> {
    /// If enough values have come since the last call, gives a state that is saved as those values.
    /// The state no longer saves them, and still has them only if it is to `keep` them.
    pub(super) set_aside: fn(&mut S, keep: bool) -> Option<S>,
    /// Whether a merge must see the values of the parts, as a set must to leave out duplicates.
    pub(super) merge_needs_parts: bool,
    /// Gives a state that has been loaded the values of one of its parts, oldest part first.
    pub(super) restore: fn(&mut S, S),
}

opaque_debug!(InParts<S>);

/// What it takes to find a percentile with the state `S` among values that are kept in order.
pub struct ByRank<S, O> {
    pub(super) fraction: f64,
    /// The value of a state that has one.
    pub(super) only: fn(&S) -> f64,
    pub(super) output: fn(f64) -> O,
}

opaque_debug!(ByRank<S, O>);

/// A list or a set.
pub(super) trait Container:
    Clone + Default + IntoIterator + Extend<<Self as IntoIterator>::Item>
{
    const IS_SET: bool;

    fn count(&self) -> usize;

    /// What it has allocated itself.
    fn room(&self) -> usize;

    /// What its values have allocated.
    fn heap_of_values(&self) -> usize;

    /// Whether `value` is there, and would not be kept a second time.
    fn is_duplicate(&self, value: &Self::Item) -> bool;
}

impl<V: Clone + Serialize> Container for Vec<V> {
    const IS_SET: bool = false;

    fn room(&self) -> usize {
        room_of(self)
    }

    fn heap_of_values(&self) -> usize {
        self.iter().map(heap_of).sum()
    }

    fn count(&self) -> usize {
        self.len()
    }

    #[inline]
    fn is_duplicate(&self, _: &V) -> bool {
        false
    }
}

impl<V: Clone + Serialize + Eq + Hash> Container for HashSet<V> {
    const IS_SET: bool = true;

    fn room(&self) -> usize {
        // An eighth of a hash table stays empty, and each place has a byte of its hash.
        allocation((self.capacity() * 8).div_ceil(7) * (size_of::<V>() + 1))
    }

    fn heap_of_values(&self) -> usize {
        self.iter().map(heap_of).sum()
    }

    fn count(&self) -> usize {
        self.len()
    }

    #[inline]
    fn is_duplicate(&self, value: &V) -> bool {
        self.contains(value)
    }
}

/// All the values of an aggregate. It is saved as a plain `C` of those that are in no part.
#[derive(Clone, Default)]
pub(super) struct Values<C> {
    /// The values that have been set aside in parts, if they are in memory. Most groups have none,
    /// hence the box.
    in_parts: Option<Box<Older<C>>>,
    /// The values since then.
    recent: C,
}

#[derive(Clone, Default)]
struct Older<C> {
    values: C,
    /// What the values have allocated. It is added up as they come, since they can be millions.
    heap: usize,
}

impl<C: Container> Values<C> {
    pub const IN_PARTS: InParts<Self> = InParts {
        set_aside: Self::set_aside,
        restore: Self::restore,
        merge_needs_parts: C::IS_SET,
    };

    #[inline]
    pub fn add(&mut self, value: C::Item) {
        self.add_all([value]);
    }

    pub fn merge(&mut self, other: Self) {
        other.in_parts.into_iter().for_each(|older| self.add_all(older.values));
        self.add_all(other.recent);
    }

    #[inline]
    fn add_all(&mut self, values: impl IntoIterator<Item = C::Item>) {
        match &self.in_parts {
            Some(old) => {
                self.recent.extend(values.into_iter().filter(|new| !old.values.is_duplicate(new)))
            }
            None => self.recent.extend(values),
        }
    }

    pub fn count(&self) -> usize {
        self.in_parts.as_deref().map_or(0, |older| older.values.count()) + self.recent.count()
    }

    /// What it has allocated.
    pub fn heap(&self) -> usize {
        let older = self.in_parts.as_deref().map_or(0, |older| older.values.room() + older.heap);
        older + self.recent.room() + self.recent.heap_of_values()
    }

    fn set_aside(&mut self, keep: bool) -> Option<Self> {
        (self.recent.count() >= VALUES_IN_A_PART).then(|| {
            let part = Self { in_parts: None, recent: std::mem::take(&mut self.recent) };
            if keep {
                self.restore(part.clone());
            }
            part
        })
    }

    fn restore(&mut self, part: Self) {
        let older = self.in_parts.get_or_insert_default();
        older.heap += part.recent.heap_of_values();
        older.values.extend(part.recent);
    }
}

impl<V> Values<Vec<V>> {
    /// The values, in the order in which they were added.
    pub fn iter(&self) -> impl Iterator<Item = &V> {
        self.in_parts.iter().flat_map(|older| &older.values).chain(&self.recent)
    }
}

impl<C: Serialize> Serialize for Values<C> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.recent.serialize(serializer)
    }
}

impl<'de, C: Deserialize<'de>> Deserialize<'de> for Values<C> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self { in_parts: None, recent: C::deserialize(deserializer)? })
    }
}
