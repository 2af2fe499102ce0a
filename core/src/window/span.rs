use serde::{Deserialize, Serialize};

/// Microseconds of event time, from `start` up to but not including `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(i64, i64)", into = "(i64, i64)")]
pub(crate) struct Span {
    pub start: i64,
    pub end: i64,
}

impl Span {
    /// Stands for the window of a step that has none. No real window is empty, as this is.
    pub const NO_WINDOW: Self = Self { start: 0, end: 0 };

    /// The span from the start of either to the end of either.
    #[inline]
    pub fn cover(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// A key with this span at its end.
    pub fn after_key(self, key: &[u8]) -> Vec<u8> {
        [key, &self.start.to_le_bytes(), &self.end.to_le_bytes()].concat()
    }

    /// The two parts of such a key.
    #[inline]
    pub fn split_off(key: &[u8]) -> (&[u8], Self) {
        let parts = key.split_last_chunk().and_then(|(rest, end)| {
            let (key, start) = rest.split_last_chunk()?;
            Some((key, Self { start: i64::from_le_bytes(*start), end: i64::from_le_bytes(*end) }))
        });
        parts.expect("the key ends in a span")
    }

    /// Whether they overlap, or one ends where the other starts.
    #[inline]
    pub fn touches(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }
}

impl From<(i64, i64)> for Span {
    #[inline]
    fn from((start, end): (i64, i64)) -> Self {
        Self { start, end }
    }
}

impl From<Span> for (i64, i64) {
    #[inline]
    fn from(span: Span) -> Self {
        (span.start, span.end)
    }
}
