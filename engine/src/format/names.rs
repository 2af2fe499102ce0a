//! How a column's or a key's name is matched with a field's: exactly if it can be, and otherwise
//! without regard to case, spaces and punctuation.

use std::collections::HashMap;

/// A name without case, spaces and punctuation.
pub(super) fn loosely(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Finds a name in a list, at a cost that does not grow with the list.
pub(super) struct NameIndex(HashMap<String, Vec<usize>>);

impl NameIndex {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a String>) -> Self {
        let mut places = HashMap::<_, Vec<_>>::new();
        for (at, name) in names.into_iter().enumerate() {
            places.entry(loosely(name)).or_default().push(at);
        }
        Self(places)
    }

    /// The places of the names that are [`loosely`] equal to `name`, in order.
    pub fn alike(&self, name: &str) -> impl Iterator<Item = usize> + Clone + use<'_> {
        self.0.get(&loosely(name)).into_iter().flatten().copied()
    }
}
