//! How a column's or a key's name is matched with a field's: exactly if it can be, and otherwise
//! without regard to case, spaces and punctuation.

use std::collections::{HashMap, HashSet};

use penstock_core::record::Field;

/// A name without case, spaces and punctuation.
pub(super) fn loosely(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Finds a name in a list, at a cost that does not grow with the list.
pub(super) struct NameIndex(HashMap<String, Vec<usize>>);

impl NameIndex {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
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

/// Finds the column of each of a record's fields.
pub(crate) struct Columns<'a> {
    names: &'a [&'a str],
    index: NameIndex,
    fields: HashSet<&'a str>,
}

impl<'a> Columns<'a> {
    pub fn new(names: &'a [&'a str], fields: &'a [Field]) -> Self {
        let fields = fields.iter().map(|field| &*field.name).collect();
        Self { names, index: NameIndex::new(names.iter().copied()), fields }
    }

    /// The place of the name that stands for `field`: exactly, or else in another spelling, unless
    /// it is the exact name of another field. The error has two names that both could.
    pub fn find(&self, field: &str) -> Result<Option<usize>, [&'a str; 2]> {
        let alike = self.index.alike(field);
        let has_exact = alike.clone().any(|at| self.names[at] == field);
        let mut found = alike.filter(|at| match self.names[*at] {
            name if has_exact => name == field,
            name => name.contains(char::is_alphanumeric) && !self.fields.contains(name),
        });
        match (found.next(), found.next()) {
            (Some(one), Some(other)) => Err([self.names[one], self.names[other]]),
            (one, _) => Ok(one),
        }
    }
}
