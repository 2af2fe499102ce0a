//! Where a record ends, and where its cells lie.
//!
//! A quote opens a cell only at the cell's start, after any padding; elsewhere it is text, as in
//! `5" nail`. Readers and the planner both find ends with [`record_end`], so a file is only ever
//! cut where a single reader would have ended a record too.

use memchr::{memchr, memchr3, memrchr};

use super::super::input::end_of_line;

/// With more, a line of nothing but delimiters would take many times its size in memory.
pub(super) const MAX_COLUMNS: usize = 65_536;

#[derive(Clone, Copy)]
pub(super) struct Extent {
    /// The record's length without its line break.
    pub len: usize,
    pub has_quotes: bool,
}

fn is_padding(byte: u8, delimiter: u8) -> bool {
    (byte == b' ' || byte == b'\t') && byte != delimiter
}

/// The quote that closes the cell whose text starts at `from`, and whether the text has doubled quotes.
#[inline]
fn closing_quote(text: &[u8], mut from: usize) -> Option<(usize, bool)> {
    let mut doubled = false;
    loop {
        let quote = from + memchr(b'"', &text[from..])?;
        if text.get(quote + 1) != Some(&b'"') {
            return Some((quote, doubled));
        }
        (from, doubled) = (quote + 2, true);
    }
}

/// The length of the first record with its line break, if it ends within `text`.
#[inline]
pub(super) fn record_end(text: &[u8], delimiter: u8, ended: bool) -> Option<(usize, Extent)> {
    let (mut from, mut has_quotes) = (0, false);
    while let Some(at) = memchr3(b'"', b'\n', b'\r', &text[from..]).map(|at| from + at) {
        if text[at] != b'"' {
            return Some((end_of_line(text, at, ended)?, Extent { len: at, has_quotes }));
        }
        (from, has_quotes) = (at + 1, true);
        let before = text[..at].iter().rfind(|byte| !is_padding(**byte, delimiter));
        if before.is_none_or(|byte| *byte == delimiter) {
            let Some((quote, _)) = closing_quote(text, from) else { break };
            from = quote + 1;
        }
    }
    ended.then_some((text.len(), Extent { len: text.len(), has_quotes }))
}

/// The length of some whole records at the start of `text`, nearly all that it has. Lines without
/// a quote are passed over at the speed of a search.
pub(in super::super) fn whole_records(text: &[u8], delimiter: u8) -> usize {
    let mut end = 0;
    loop {
        let quote = memchr(b'"', &text[end..]).map(|at| end + at);
        end += memrchr(b'\n', &text[end..quote.unwrap_or(text.len())]).map_or(0, |at| at + 1);
        match quote.and_then(|_| record_end(&text[end..], delimiter, false)) {
            Some((len, _)) => end += len,
            None => return end,
        }
    }
}

/// How many lines a record takes.
#[inline]
pub(super) fn lines_in(record: &[u8], extent: Extent) -> u64 {
    let inside = if extent.has_quotes { &record[..extent.len] } else { &[] };
    let breaks = memchr::memchr2_iter(b'\n', b'\r', inside);
    1 + breaks.filter(|at| !inside[*at..].starts_with(b"\r\n")).count() as u64
}

/// Whether a record has nothing but delimiters and padding.
#[inline]
pub(super) fn is_blank(record: &[u8], delimiter: u8) -> bool {
    record.iter().all(|byte| *byte == delimiter || byte.is_ascii_whitespace())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Bare,
    Quoted,
    /// Quoted, and copied out to undo its doubled quotes.
    Copied,
}

/// The cells of one record after another, in the same memory.
#[derive(Default)]
pub(super) struct Spans {
    spans: Vec<(u32, u32, Form)>,
    copied: Vec<u8>,
}

impl Spans {
    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// The text of a cell of the record that was last split, and whether it was quoted.
    #[inline]
    pub fn cell<'a>(&'a self, record: &'a [u8], at: usize) -> (&'a [u8], bool) {
        let (start, end, form) = self.spans[at];
        let span = start as usize..end as usize;
        match form {
            Form::Bare => (record[span].trim_ascii(), false),
            Form::Quoted => (&record[span], true),
            Form::Copied => (&self.copied[span], true),
        }
    }

    pub fn cells<'a>(&'a self, record: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        (0..self.len()).map(|at| self.cell(record, at).0)
    }

    /// Finds the cells of a record, which is given without its line break.
    #[inline]
    pub fn split(&mut self, record: &[u8], delimiter: u8, has_quotes: bool) -> Result<(), String> {
        self.spans.clear();
        if has_quotes || record.len() >= MAX_COLUMNS {
            return self.split_with_care(record, delimiter);
        }
        // Cells are too short for a search to pay, so delimiters are found eight bytes at a time.
        const LOW: u64 = u64::from_ne_bytes([0x7f; 8]);
        let (words, rest) = record.as_chunks::<8>();
        let mut last = [!delimiter; 8];
        last[..rest.len()].copy_from_slice(rest);
        let mut start = 0;
        for (word, offset) in words.iter().chain([&last]).zip((0..).step_by(8)) {
            let differences = u64::from_le_bytes(*word) ^ u64::from_ne_bytes([delimiter; 8]);
            let mut hits = !(((differences & LOW) + LOW) | differences | LOW);
            while hits != 0 {
                let end = offset + hits.trailing_zeros() / 8;
                self.spans.push((start, end, Form::Bare));
                (start, hits) = (end + 1, hits & (hits - 1));
            }
        }
        self.spans.push((start, record.len() as u32, Form::Bare));
        Ok(())
    }

    fn split_with_care(&mut self, record: &[u8], delimiter: u8) -> Result<(), String> {
        let unpadded = |from: usize| {
            from + record[from..].iter().take_while(|byte| is_padding(**byte, delimiter)).count()
        };
        self.copied.clear();
        let mut start = 0;
        while start <= record.len() {
            let (first, number) = (unpadded(start), self.len() + 1);
            if number > MAX_COLUMNS {
                return Err(format!("a row has more than {MAX_COLUMNS} cells"));
            }
            let end = if record.get(first) == Some(&b'"') {
                let (quote, doubled) = closing_quote(record, first + 1).ok_or_else(|| {
                    format!("a quote is opened in cell {number} and never closed")
                })?;
                self.push_quoted(record, first + 1, quote, doubled);
                unpadded(quote + 1)
            } else {
                let end = memchr(delimiter, &record[start..]).map_or(record.len(), |at| start + at);
                self.spans.push((start as u32, end as u32, Form::Bare));
                end
            };
            if record.get(end).is_some_and(|byte| *byte != delimiter) {
                return Err(format!(
                    "cell {number} goes on after its closing quote; a quote inside quotes is written twice"
                ));
            }
            start = end + 1;
        }
        Ok(())
    }

    fn push_quoted(&mut self, record: &[u8], start: usize, end: usize, doubled: bool) {
        if !doubled {
            return self.spans.push((start as u32, end as u32, Form::Quoted));
        }
        let (first, mut rest) = (self.copied.len(), &record[start..end]);
        while let Some(quote) = memchr(b'"', rest) {
            self.copied.extend_from_slice(&rest[..=quote]);
            rest = &rest[quote + 2..];
        }
        self.copied.extend_from_slice(rest);
        self.spans.push((first as u32, self.copied.len() as u32, Form::Copied));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noise(rng: &mut fastrand::Rng, alphabet: &[u8]) -> Vec<u8> {
        (0..rng.usize(..40)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
    }

    #[test]
    fn a_cut_is_always_the_end_of_a_record() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text = noise(&mut rng, b"aa,,\"\" \n\n\r");
            let (mut ends, mut end) = (vec![0], 0);
            while end < text.len() {
                end += record_end(&text[end..], b',', true).unwrap().0;
                ends.push(end);
            }
            let cut = whole_records(&text[..rng.usize(..=text.len())], b',');
            assert!(ends.contains(&cut), "{cut} in {:?}", text.escape_ascii().to_string());
        }
    }

    #[test]
    fn both_ways_to_split_agree() {
        let (mut rng, mut spans) = (fastrand::Rng::with_seed(2), Spans::default());
        for _ in 0..5_000 {
            let record = noise(&mut rng, b"a,, -+\xac\x00");
            let expected: Vec<_> = record.split(|b| *b == b',').map(<[u8]>::trim_ascii).collect();
            for careful in [false, true] {
                spans.split(&record, b',', careful).unwrap();
                assert_eq!(spans.cells(&record).collect::<Vec<_>>(), expected);
            }
        }
    }
}
