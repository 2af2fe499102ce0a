//! Bad rows, and the dead letters that keep them byte for byte.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::chunk::Origin;
use crate::record::{HasFields, Record, Schema};

/// A bad row whose place has not been looked up yet.
#[derive(Debug)]
pub struct Rejected {
    /// Where the row came from.
    pub origin: Origin,
    /// What is wrong with it.
    pub error: String,
    /// See [`BadRow::text`].
    pub text: Option<String>,
}

impl Rejected {
    /// The dead letter for this row.
    pub fn located<'a>(
        self,
        origin: String,
        step: &str,
        mut originals: impl Iterator<Item = &'a Originals>,
    ) -> BadRow {
        let text = originals.find_map(|chunk| chunk.of(self.origin)).map(text_of).or(self.text);
        BadRow { origin, step: step.to_owned(), error: self.error, text }
    }
}

/// The bytes that the good rows of one chunk were read from, in case a step refuses one.
#[derive(Debug, Default)]
pub struct Originals {
    bytes: Vec<u8>,
    /// In order of origin.
    rows: Vec<(Origin, Range<usize>)>,
}

impl Originals {
    /// Rows that share a position, as those on one line do, are kept together.
    pub(super) fn add(&mut self, origin: Origin, bytes: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        match self.rows.last_mut() {
            Some((last, range)) if last.0 == origin.0 => range.end = self.bytes.len(),
            _ => self.rows.push((origin, start..self.bytes.len())),
        }
    }

    fn of(&self, origin: Origin) -> Option<&[u8]> {
        let at = self.rows.binary_search_by_key(&origin.0, |(origin, _)| origin.0).ok()?;
        Some(&self.bytes[self.rows[at].1.clone()])
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

/// A row that did not parse, on which a `?` failed, or that a sink cannot write: a dead letter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BadRow {
    /// Where the row came from, such as `in/a.csv, line 3`.
    pub origin: String,
    /// The name of the source or step that refused it.
    pub step: String,
    /// What is wrong with it.
    pub error: String,
    /// The row as it was read. One that is not UTF-8 or has a NUL is written as a byte string is in
    /// Rust, such as `b"a,\xff"`. Where those bytes are no longer at hand, as after a keyed step, it
    /// is the JSON of what the failing step was given.
    pub text: Option<String>,
}

/// Text that any sink can keep, and from which [`BadRow::bytes`] gets the bytes back.
pub(super) fn text_of(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if !text.starts_with("b\"") && !text.contains('\0') => text.to_owned(),
        _ => format!("b\"{}\"", bytes.escape_ascii()),
    }
}

fn unescaped(text: &str) -> Option<Vec<u8>> {
    let mut rest = text.strip_prefix("b\"")?.strip_suffix('"')?.as_bytes();
    let mut bytes = Vec::with_capacity(rest.len());
    while let Some(&byte) = rest.split_off_first() {
        bytes.push(match (byte == b'\\').then(|| rest.split_off_first()).flatten() {
            Some(b'x') => {
                u8::from_str_radix(str::from_utf8(rest.split_off(..2)?).ok()?, 16).ok()?
            }
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(&quoted) => quoted,
            None => byte,
        });
    }
    Some(bytes)
}

impl BadRow {
    /// The bytes that [`text`](Self::text) stands for.
    pub fn bytes(&self) -> Option<Cow<'_, [u8]>> {
        let text = self.text.as_deref()?;
        Some(unescaped(text).map_or(text.as_bytes().into(), Cow::Owned))
    }
}

impl HasFields for BadRow {}

#[diagnostic::do_not_recommend]
impl Record for BadRow {
    fn schema() -> Schema {
        let required = ["origin", "step", "error"].map(|name| (name, Schema::String));
        Schema::record(required.into_iter().chain([("text", Schema::optional(Schema::String))]))
    }
}

impl std::fmt::Display for BadRow {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const SHOWN: usize = 300;
        write!(f, "{}: {}", self.origin, self.error)?;
        match self.text.as_deref().map(|text| text.split_at(text.floor_char_boundary(SHOWN))) {
            Some((text, "")) => write!(f, "; the row is: {text}"),
            Some((text, _)) => write!(f, "; the row starts: {text}"),
            None => Ok(()),
        }
    }
}
