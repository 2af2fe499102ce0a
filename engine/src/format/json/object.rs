//! Lists the entries of an object under the names of a record's fields.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::fmt;

use penstock_core::record::Field;
use serde::Deserializer as _;
use serde::de::{Error as _, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::misread::Misread;
use crate::format::names::NameIndex;

/// The names of each struct in one schema, by the address of its fields.
#[derive(Default)]
pub(super) struct Indexes(RefCell<HashMap<usize, NameIndex>>);

pub(super) struct Entry<'a> {
    /// Its field's name, or else its key.
    pub name: String,
    pub field: Option<&'a Field>,
    pub json: &'a str,
}

/// The keys and values of an object. A map would keep the last of two equal keys, and say nothing.
pub(super) fn keys_and_values(object: &str) -> serde_json::Result<Vec<(String, &RawValue)>> {
    struct Entries;

    impl<'de> Visitor<'de> for Entries {
        type Value = Vec<(String, &'de RawValue)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| entries.next_entry().transpose()).collect()
        }
    }

    serde_json::Deserializer::from_str(object).deserialize_map(Entries)
}

impl Indexes {
    /// The field that has the name `key`, or else another spelling of it. The key is number `at` of its object.
    fn field_of<'a>(&self, key: &str, at: usize, fields: &'a [Field]) -> Option<&'a Field> {
        if fields.is_empty() || fields.get(at).is_some_and(|field| field.name == key) {
            return fields.get(at);
        }
        let mut indexes = self.0.borrow_mut();
        let index = || NameIndex::new(fields.iter().map(|field| &*field.name));
        let index = indexes.entry(fields.as_ptr().addr()).or_insert_with(index);
        let mut alike = index.alike(key).map(|at| &fields[at]);
        alike.clone().find(|field| field.name == key).or(alike.next())
    }

    pub fn entries<'a>(
        &self,
        object: &'a str,
        fields: &'a [Field],
    ) -> Result<Vec<Entry<'a>>, Misread> {
        let pairs = keys_and_values(object)?;
        let (mut keys, mut respelled) = (BTreeSet::new(), BTreeSet::new());
        // Serde ignores a key that is none of a struct's fields, however often it comes.
        let counts = |key: &str| fields.is_empty() || fields.iter().any(|field| field.name == key);
        if let Some((key, _)) = pairs.iter().find(|(key, _)| !keys.insert(key) && counts(key)) {
            return Err(Misread::custom(format_args!("duplicate field `{key}`")));
        }
        let entry = |(at, (key, value)): (usize, &(String, &'a RawValue))| {
            let field = self.field_of(key, at, fields);
            let field = field.filter(|field| field.name == *key || !keys.contains(&field.name));
            let name = field.map_or(key, |field| &field.name).clone();
            if name != *key && !respelled.insert(name.clone()) {
                return Err(Misread::custom(format_args!("more than one key is `{name}`")));
            }
            Ok(Entry { name, field, json: value.get() })
        };
        pairs.iter().enumerate().map(entry).collect()
    }
}
