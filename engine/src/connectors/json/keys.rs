//! Notices a key that is a field's name in another case or spacing, wherever in a file it turns up.
//! Serde would ignore it, and take an optional field for missing.

use penstock_core::record::Schema;

use crate::connectors::names::loosely;

/// The keys of a row beyond this many are judged afresh each time.
const REMEMBERED: usize = 256;

pub(in super::super) struct KeyWatch {
    /// The name of each field at any depth, and the same without case and punctuation.
    names: Vec<(String, String)>,
    /// The harmless key that was last seen at each place in a row. Most rows have the same ones.
    harmless: Vec<String>,
    /// A struct within the row has an optional field.
    pub has_inner_options: bool,
}

impl KeyWatch {
    pub fn new(schema: &Schema) -> Self {
        let mut watch = Self { names: Vec::new(), harmless: Vec::new(), has_inner_options: false };
        watch.learn(schema, false);
        watch
    }

    fn learn(&mut self, schema: &Schema, is_inner: bool) {
        match schema {
            Schema::Optional(inner) | Schema::List(inner) | Schema::Map(_, inner) => {
                self.learn(inner, true);
            }
            Schema::Tuple(items) => items.iter().for_each(|item| self.learn(item, true)),
            Schema::Enum(variants) => {
                variants.iter().for_each(|each| self.learn(&each.schema, true))
            }
            Schema::Struct(fields) => {
                for field in fields {
                    self.has_inner_options |=
                        is_inner && matches!(field.schema, Schema::Optional(_));
                    self.names.push((field.name.clone(), loosely(&field.name)));
                    self.learn(&field.schema, true);
                }
            }
            _ => {}
        }
    }

    /// Whether the key at `place` among those of its row may be a respelled name.
    #[inline]
    pub fn suspects_key(&mut self, place: usize, key: &str) -> bool {
        self.harmless.get(place).is_none_or(|known| known != key) && self.judge(place, key)
    }

    #[inline(never)]
    fn judge(&mut self, place: usize, key: &str) -> bool {
        // Where keys move about, most are judged, so the usual ones must not cost an allocation.
        let is_like = |loose: &str| match key.is_ascii() {
            true => {
                let letters = key.bytes().filter(u8::is_ascii_alphanumeric);
                letters.map(|letter| letter.to_ascii_lowercase()).eq(loose.bytes())
            }
            false => loosely(key) == loose,
        };
        if self.names.iter().any(|(name, loose)| name != key && is_like(loose)) {
            return true;
        }
        if place == self.harmless.len() && place < REMEMBERED {
            self.harmless.push(String::new());
        }
        self.harmless.get_mut(place).into_iter().for_each(|known| key.clone_into(known));
        false
    }

    /// Whether any key in the text of a row may be one.
    pub fn suspects_row(&mut self, mut text: &[u8]) -> bool {
        let mut place = 0;
        while let Some((string, rest)) = next_string(text).filter(|_| !self.names.is_empty()) {
            text = rest;
            if rest.trim_ascii_start().starts_with(b":") {
                let suspect = match str::from_utf8(&string[1..string.len() - 1]) {
                    Ok(key) if !key.contains('\\') => self.suspects_key(place, key),
                    _ => serde_json::from_slice::<String>(string)
                        .is_ok_and(|key| self.suspects_key(place, &key)),
                };
                if suspect {
                    return true;
                }
                place += 1;
            }
        }
        false
    }
}

/// The first string of `text`, with its quotes, and what follows it.
fn next_string(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = &text[memchr::memchr(b'"', text)?..];
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(text.split_at(at + 1));
        }
        at += 2;
    }
}
