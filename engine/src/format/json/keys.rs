//! Notices a key that is a field's name in another case or spacing. Serde would ignore it, and take
//! an optional field for missing.

use penstock_core::record::Schema;

use crate::format::names::NameIndex;

/// The keys of a row beyond this many are matched afresh each time.
const REMEMBERED: usize = 256;

/// Matches keys to names. Most rows spell and order their keys alike, so that is done once for them all.
pub(super) struct KeyMatcher {
    names: Vec<String>,
    /// It is built for the first key, since most readers never look one up.
    index: Option<NameIndex>,
    /// The keys that serde takes as they are, aliases included. It must be set before the first key.
    pub exact: &'static [&'static str],
    /// The key that was last seen at each place in a row, and which of `names` it respells.
    seen: Vec<(String, Option<usize>)>,
}

/// The most lenient kind of field that a struct within the row has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NestedFields {
    None,
    Required,
    Optional,
}

impl KeyMatcher {
    pub fn new(names: Vec<String>) -> Self {
        Self { names, index: None, exact: &[], seen: Vec::new() }
    }

    /// A matcher for the fields of a row and of all the structs in it.
    pub fn at_any_depth(schema: &Schema) -> (Self, NestedFields) {
        let (mut names, mut nested) = (Vec::new(), NestedFields::None);
        let mut unvisited = vec![schema];
        while let Some(next) = unvisited.pop() {
            match next {
                Schema::Optional(inner) | Schema::List(inner) | Schema::Map(_, inner) => {
                    unvisited.push(inner);
                }
                Schema::Tuple(items) => unvisited.extend(items),
                Schema::Enum(variants) => unvisited.extend(variants.iter().map(|v| &v.schema)),
                Schema::Struct(fields) => {
                    for field in fields {
                        nested = nested.max(match field.schema {
                            _ if std::ptr::eq(next, schema) => NestedFields::None,
                            Schema::Optional(_) => NestedFields::Optional,
                            _ => NestedFields::Required,
                        });
                        names.push(field.name.clone());
                        unvisited.push(&field.schema);
                    }
                }
                _ => {}
            }
        }
        (Self::new(names), nested)
    }

    /// The name that `key` is another spelling of. `place` is its number among the keys of its row.
    #[inline]
    pub fn respelled(&mut self, place: usize, key: &str) -> Option<&str> {
        let name = match self.seen.get(place) {
            Some((seen, name)) if seen == key => *name,
            _ => self.find(place, key),
        };
        Some(&self.names[name?])
    }

    #[inline(never)]
    fn find(&mut self, place: usize, key: &str) -> Option<usize> {
        let mut alike = self
            .index
            .get_or_insert_with(|| NameIndex::new(self.names.iter().map(String::as_str)))
            .alike(key);
        let name = alike.find(|at| self.names[*at] != key).filter(|_| !self.exact.contains(&key));
        if place == self.seen.len() && place < REMEMBERED {
            self.seen.push(Default::default());
        }
        if let Some((seen_key, seen_name)) = self.seen.get_mut(place) {
            key.clone_into(seen_key);
            *seen_name = name;
        }
        name
    }

    /// Whether any key in the text of a row, at any depth, is another spelling of a name.
    pub fn has_respelled_key(&mut self, mut text: &[u8]) -> bool {
        let mut place = 0;
        while !self.names.is_empty()
            && let Some(start) = memchr::memchr(b'"', text)
            && let Some(len) = string_len(&text[start..])
        {
            let string;
            (string, text) = text[start..].split_at(len);
            if text.trim_ascii_start().starts_with(b":") {
                let is_respelled = match str::from_utf8(&string[1..len - 1]) {
                    Ok(key) if !key.contains('\\') => self.respelled(place, key).is_some(),
                    _ => serde_json::from_slice::<String>(string)
                        .is_ok_and(|key| self.respelled(place, &key).is_some()),
                };
                if is_respelled {
                    return true;
                }
                place += 1;
            }
        }
        false
    }
}

/// The length with its quotes of the string that `text` starts with, if it ends there.
pub(super) fn string_len(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}
