//! Tells from the start of a JSON file how its rows are laid out.

use penstock_core::error::Result;
use penstock_core::record::Schema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::input::{Piece, has_lone_cr};

const HEAD_BYTES: usize = 64 << 10;

/// So many rows are looked at for where they end.
const SAMPLE: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Framing {
    /// One row a line.
    Lines,
    /// One row after another, with line breaks anywhere or nowhere.
    Values,
    /// The items of an array.
    Array,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct JsonLayout {
    pub framing: Framing,
    /// Some lines end in CR alone.
    pub lone_cr: bool,
}

impl JsonLayout {
    pub fn detect(piece: &Piece, schema: &Schema) -> Result<Self> {
        let (head, whole) = piece.head(HEAD_BYTES)?;
        let text = head.trim_ascii_start();
        let framing = match piece.range {
            Some(_) => Framing::Lines,
            None if is_array_of_rows(text, schema) => Framing::Array,
            None if has_loose_values(text, whole) => Framing::Values,
            None => Framing::Lines,
        };
        Ok(Self { framing, lone_cr: has_lone_cr(&head) })
    }

    pub fn is_clean(self) -> bool {
        self.framing == Framing::Lines && !self.lone_cr
    }
}

/// How many brackets a row opens with, if its type says.
fn brackets(schema: &Schema) -> Option<usize> {
    match schema {
        Schema::Any => None,
        Schema::Optional(inner) => brackets(inner),
        Schema::List(item) => Some(1 + brackets(item)?),
        Schema::Tuple(items) => Some(1 + items.first().map_or(Some(0), brackets)?),
        _ => Some(0),
    }
}

fn is_array_of_rows(text: &[u8], schema: &Schema) -> bool {
    let mut marks = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    match brackets(schema) {
        Some(own) => marks.take_while(|byte| **byte == b'[').count() > own,
        None if *schema == Schema::Any => {
            let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
            (marks.next(), marks.next()) == (Some(&b'['), Some(&b'{'))
                && !matches!((values.next(), values.next()), (Some(Ok(_)), Some(Ok(_))))
        }
        None => false,
    }
}

/// Whether a sound value spans lines or shares one. A line that is merely broken does not count,
/// since it would swallow the good lines after it.
fn has_loose_values(mut text: &[u8], whole: bool) -> bool {
    let has_break = |text: &[u8]| memchr::memchr2(b'\n', b'\r', text).is_some();
    for _ in 0..SAMPLE {
        if !matches!(text.first(), Some(b'{' | b'[')) {
            break;
        }
        let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
        if let Some(Err(error)) = values.next() {
            return error.is_eof() && !whole && has_break(text);
        }
        let (value, rest) = text.split_at(values.byte_offset());
        let next = rest.iter().find(|byte| !b" \t".contains(byte));
        if has_break(value) || matches!(next, Some(b'{' | b'[' | b',')) {
            return true;
        }
        text = rest.trim_ascii_start();
    }
    false
}
