//! The text of a row's columns, in buffers that serve one row after another.

use std::ops::Range;

use penstock_core::connector::edit::Cell;

#[derive(Clone)]
enum Value {
    Null,
    /// It is stored apart from its row, and the log does not repeat it.
    Unchanged,
    Text(Range<usize>),
}

#[derive(Default)]
pub(super) struct Tuple {
    bytes: Vec<u8>,
    values: Vec<Value>,
}

impl Tuple {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.values.clear();
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn push_null(&mut self) {
        self.values.push(Value::Null);
    }

    pub fn push_unchanged(&mut self) {
        self.values.push(Value::Unchanged);
    }

    pub fn push_text(&mut self, text: &[u8]) {
        self.values.push(Value::Text(self.bytes.len()..self.bytes.len() + text.len()));
        self.bytes.extend_from_slice(text);
    }

    /// A column's value, as a cell of the given form.
    #[inline]
    pub fn cell(&self, at: usize, form: u8) -> Cell<'_> {
        match &self.values[at] {
            Value::Null => Cell::Null,
            Value::Unchanged => Cell::Unchanged,
            Value::Text(range) => Cell::Value(form, &self.bytes[range.clone()]),
        }
    }

    /// A column's value, if it is such a number.
    pub fn number(&self, at: usize) -> Option<u32> {
        let Value::Text(range) = self.values.get(at)? else { return None };
        str::from_utf8(&self.bytes[range.clone()]).ok()?.parse().ok()
    }

    /// Takes the unchanged values that `old` has.
    pub fn fill_from(&mut self, old: &Self) {
        for (value, before) in self.values.iter_mut().zip(&old.values) {
            if let (Value::Unchanged, Value::Text(range)) = (&value, before) {
                *value = Value::Text(self.bytes.len()..self.bytes.len() + range.len());
                self.bytes.extend_from_slice(&old.bytes[range.clone()]);
            }
        }
    }

    /// Becomes a line of `COPY`'s text format.
    pub fn read_copied(&mut self, line: &[u8]) {
        self.clear();
        for text in line.strip_suffix(b"\n").unwrap_or(line).split(|byte| *byte == b'\t') {
            if text == b"\\N" {
                self.push_null();
                continue;
            }
            let (start, mut rest) = (self.bytes.len(), text);
            while let Some(at) = rest.iter().position(|byte| *byte == b'\\')
                && let Some(escaped) = rest.get(at + 1)
            {
                let control = b"btnvfr".iter().position(|letter| letter == escaped);
                self.bytes.extend_from_slice(&rest[..at]);
                // Those letters stand for the characters 8 to 13.
                self.bytes.push(control.map_or(*escaped, |nth| 8 + nth as u8));
                rest = &rest[at + 2..];
            }
            self.bytes.extend_from_slice(rest);
            self.values.push(Value::Text(start..self.bytes.len()));
        }
    }
}
