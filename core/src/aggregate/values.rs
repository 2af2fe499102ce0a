//! The state of the aggregators that keep every value, which is saved in parts.

use std::collections::HashSet;
use std::hash::Hash;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Values are set aside once there are this many. Until then they are saved again with each change.
const VALUES_IN_A_PART: usize = 128;

/// How an aggregator's state `S` is cut into parts that are saved only once.
pub struct InParts<S> {
    /// If enough values have come since the last call, gives a state that is saved as those values.
    /// The state still has them, but no longer saves them.
    pub(super) set_aside: fn(&mut S) -> Option<S>,
    /// Gives a state that has been loaded the values of one of its parts, oldest part first.
    pub(super) restore: fn(&mut S, S),
}

opaque_debug!(InParts<S>);

/// A list or a set.
pub(super) trait Container:
    Clone + Default + IntoIterator + Extend<<Self as IntoIterator>::Item>
{
    fn count(&self) -> usize;

    /// Whether `value` is there, and would not be kept a second time.
    fn is_duplicate(&self, value: &Self::Item) -> bool;
}

impl<V: Clone> Container for Vec<V> {
    fn count(&self) -> usize {
        self.len()
    }

    #[inline]
    fn is_duplicate(&self, _: &V) -> bool {
        false
    }
}

impl<V: Clone + Eq + Hash> Container for HashSet<V> {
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
    /// The values that have been set aside in parts. Most groups have none, hence the box.
    in_parts: Option<Box<C>>,
    /// The values since then.
    recent: C,
}

impl<C: Container> Values<C> {
    pub const IN_PARTS: InParts<Self> =
        InParts { set_aside: Self::set_aside, restore: Self::restore };

    #[inline]
    pub fn add(&mut self, value: C::Item) {
        self.add_all([value]);
    }

    pub fn merge(&mut self, other: Self) {
        other.in_parts.into_iter().for_each(|values| self.add_all(*values));
        self.add_all(other.recent);
    }

    #[inline]
    fn add_all(&mut self, values: impl IntoIterator<Item = C::Item>) {
        match &self.in_parts {
            Some(old) => {
                self.recent.extend(values.into_iter().filter(|new| !old.is_duplicate(new)))
            }
            None => self.recent.extend(values),
        }
    }

    pub fn count(&self) -> usize {
        self.in_parts.as_deref().map_or(0, C::count) + self.recent.count()
    }

    fn set_aside(&mut self) -> Option<Self> {
        (self.recent.count() >= VALUES_IN_A_PART).then(|| {
            let part = Self { in_parts: None, recent: std::mem::take(&mut self.recent) };
            self.restore(part.clone());
            part
        })
    }

    fn restore(&mut self, part: Self) {
        self.in_parts.get_or_insert_default().extend(part.recent);
    }
}

impl<V> Values<Vec<V>> {
    /// The values, in the order in which they were added.
    pub fn iter(&self) -> impl Iterator<Item = &V> {
        self.in_parts.iter().flat_map(|values| values.iter()).chain(&self.recent)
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
