//! Where a record ends, and where its cells lie.
//!
//! A cell that is bare, or merely enclosed in quotes, is found by a search and not copied. Any other
//! goes to `csv_core`, which for every cell would make a file a third slower to read. A quote opens
//! a cell only at the cell's start, after any padding; elsewhere it is text, as in `5" nail`.
//! Readers and the planner both use this, so a file is only ever cut where a single reader would
//! have ended a record too.
//!
//! A record whose quotes are wrong ends with its first line. Its stray quote would otherwise take
//! sound rows with it.

use csv_core::ReadFieldResult;
use memchr::{memchr, memchr2, memchr3, memrchr};

use super::options::Dialect;
use crate::format::buffer::{count_breaks, end_of_break, first_line};

/// With more, a line of nothing but delimiters would take many times its size in memory.
const MAX_COLUMNS: usize = 65_536;

pub(super) const SEE_ESCAPE: &str = "if a backslash comes before each quote inside quotes, as Spark writes it, set the option `escape`";

#[derive(Clone, Copy)]
pub(super) struct Extent {
    /// The record's length without its line break.
    pub len: usize,
    /// How many lines it takes.
    pub lines: u64,
}

/// Where a cell's text is.
#[derive(Clone, Copy)]
struct Span {
    start: u32,
    end: u32,
    form: Form,
}

#[derive(Clone, Copy)]
enum Form {
    Bare,
    Quoted,
    /// Quoted, and its text is in `Tokenizer::unquoted` and not in the record.
    Copied,
}

impl Span {
    fn new(start: usize, end: usize, form: Form) -> Self {
        Self { start: start as u32, end: end as u32, form }
    }
}

/// Splits one record after another, in the same memory.
pub(super) struct Tokenizer {
    pub dialect: Dialect,
    /// It is built when it is first needed, since that takes longer than to read a small file.
    parser: Option<Box<csv_core::Reader>>,
    spans: Vec<Span>,
    unquoted: Vec<u8>,
    /// What is wrong with the last record. Its cells then mean nothing.
    pub flaw: Option<String>,
}

/// Whether a record has nothing but delimiters and padding.
#[inline]
pub(super) fn is_blank(record: &[u8], delimiter: u8) -> bool {
    record.iter().all(|byte| *byte == delimiter || byte.is_ascii_whitespace())
}

impl Tokenizer {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, parser: None, spans: Vec::new(), unquoted: Vec::new(), flaw: None }
    }

    /// Splits the first record of `text` and gives its length with its line break, if it ends there.
    /// A comment is a record of no cells.
    #[inline]
    pub fn split(&mut self, text: &[u8], ended: bool) -> Option<(usize, Extent)> {
        self.spans.clear();
        self.flaw = None;
        let Dialect { delimiter, quote, comment, .. } = self.dialect;
        if comment.is_some() && text.first() == comment.as_ref() {
            return Some((first_line(text, ended)?.0, Extent { len: 0, lines: 1 }));
        }
        let (end, len) = match memchr3(quote.unwrap_or(b'\n'), b'\n', b'\r', text) {
            Some(at) if Some(text[at]) == quote => return self.split_quoted(text, text[at], ended),
            Some(at) => (end_of_break(text, at, ended)?, at),
            None => ended.then_some((text.len(), text.len()))?,
        };
        let line = &text[..len];
        if len >= MAX_COLUMNS && memchr::memchr_iter(delimiter, line).count() >= MAX_COLUMNS {
            self.flaw = Some(too_many_cells());
        } else {
            self.split_bare(line);
        }
        Some((end, Extent { len, lines: 1 }))
    }

    /// Cells are too short for a search to pay, so delimiters are found eight bytes at a time.
    #[inline]
    fn split_bare(&mut self, line: &[u8]) {
        const LOW: u64 = u64::from_ne_bytes([0x7f; 8]);
        let (words, rest) = line.as_chunks::<8>();
        let mut last = [!self.dialect.delimiter; 8];
        last[..rest.len()].copy_from_slice(rest);
        let (mut start, delimiters) = (0, u64::from_ne_bytes([self.dialect.delimiter; 8]));
        for (word, offset) in words.iter().chain([&last]).zip((0..).step_by(8)) {
            let differences = u64::from_le_bytes(*word) ^ delimiters;
            // The high bit of each byte that is zero.
            let mut hits = !(((differences & LOW) + LOW) | differences | LOW);
            while hits != 0 {
                let end = offset + hits.trailing_zeros() / 8;
                self.spans.push(Span { start, end, form: Form::Bare });
                (start, hits) = (end + 1, hits & (hits - 1));
            }
        }
        self.spans.push(Span { start, end: line.len() as u32, form: Form::Bare });
    }

    fn split_quoted(&mut self, text: &[u8], quote: u8, ended: bool) -> Option<(usize, Extent)> {
        let (Dialect { delimiter, escape, .. }, mut start, mut copied) = (self.dialect, 0, 0);
        loop {
            let padded_start = start;
            start += text[start..].iter().take_while(|byte| is_padding(**byte, delimiter)).count();
            let (span, end) = if text.get(start) != Some(&quote) {
                let len = memchr3(delimiter, b'\n', b'\r', &text[start..]);
                let end = len.map(|len| start + len).or(ended.then_some(text.len()))?;
                (Span::new(padded_start, end, Form::Bare), end)
            } else if let Some(len) = memchr2(quote, escape.unwrap_or(quote), &text[start + 1..])
                && let closing = start + 1 + len
                && text[closing] == quote
                && text
                    .get(closing + 1)
                    .is_some_and(|next| [delimiter, b'\n', b'\r'].contains(next))
            {
                (Span::new(start + 1, closing, Form::Quoted), closing + 1)
            } else {
                let (span, len) = self.unquote(&text[start..], quote, ended, copied)?;
                copied = span.end as usize;
                (span, start + len)
            };
            if self.spans.len() < MAX_COLUMNS {
                self.spans.push(span);
            } else {
                self.flaw.get_or_insert_with(too_many_cells);
            }
            if self.flaw.is_some() {
                return first_line(text, ended).map(|(end, len)| (end, Extent { len, lines: 1 }));
            } else if text.get(end) != Some(&delimiter) {
                let len = if end == text.len() { end } else { end_of_break(text, end, ended)? };
                return Some((len, Extent { len: end, lines: 1 + count_breaks(&text[..end]) }));
            }
            start = end + 1;
        }
    }

    /// Copies the value of the cell that `text` starts with to `unquoted`, at the offset `to`, and
    /// gives the cell's length. The parser knows nothing of padding, and takes any quoting.
    fn unquote(&mut self, text: &[u8], quote: u8, ended: bool, to: usize) -> Option<(Span, usize)> {
        let Self { dialect: Dialect { delimiter, escape, .. }, parser, spans, unquoted, flaw } =
            self;
        let build = || {
            let mut builder = csv_core::ReaderBuilder::new();
            Box::new(builder.delimiter(*delimiter).quote(quote).escape(*escape).build())
        };
        let parser = parser.get_or_insert_with(build);
        parser.reset();
        unquoted.resize(unquoted.len().max(to + text.len()), 0);
        let (result, read, written) = parser.read_field(text, &mut unquoted[to..]);
        let len = match result {
            ReadFieldResult::Field { .. } => read - 1,
            _ => ended.then_some(read)?,
        };
        let padding =
            text[..len].iter().rev().take_while(|byte| is_padding(**byte, *delimiter)).count();
        // Padding that is also the escape has not all been written.
        let end = to + written.saturating_sub(padding);
        let (written, value) = (&text[..len - padding], &unquoted[to..end]);
        *flaw = misquoted(written, value, [quote, escape.unwrap_or(quote)], spans.len() + 1);
        Some((Span::new(to, end, Form::Copied), len))
    }

    /// The length of some whole records at the start of `text`, nearly all that it has. Lines
    /// without a quote are passed over at the speed of a search.
    pub fn whole_records(&mut self, text: &[u8]) -> usize {
        let mut end = 0;
        loop {
            let quote =
                self.dialect.quote.and_then(|quote| Some(end + memchr(quote, &text[end..])?));
            end += memrchr(b'\n', &text[end..quote.unwrap_or(text.len())]).map_or(0, |at| at + 1);
            match quote.and_then(|_| self.split(&text[end..], false)) {
                Some((len, _)) => end += len,
                None => return end,
            }
        }
    }

    /// How many cells the last record has.
    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// The text of a cell of the last record, and whether it was quoted.
    #[inline]
    pub fn cell<'a>(&'a self, record: &'a [u8], at: usize) -> (&'a [u8], bool) {
        let Span { start, end, form } = self.spans[at];
        let span = start as usize..end as usize;
        match form {
            Form::Bare if self.dialect.trims => (record[span].trim_ascii(), false),
            Form::Bare => (&record[span], false),
            Form::Quoted => (&record[span], true),
            Form::Copied => (&self.unquoted[span], true),
        }
    }

    pub fn cells<'a>(&'a self, record: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        (0..self.len()).map(|at| self.cell(record, at).0)
    }
}

fn is_padding(byte: u8, delimiter: u8) -> bool {
    (byte == b' ' || byte == b'\t') && byte != delimiter
}

fn too_many_cells() -> String {
    format!("a row has more than {MAX_COLUMNS} cells")
}

/// What is wrong with a cell that is `written` in quotes, unless quoting its `value` gives just
/// that. Without this check, a stray quote would silently merge rows.
#[inline]
fn misquoted(
    written: &[u8],
    value: &[u8],
    [quote, escape]: [u8; 2],
    cell: usize,
) -> Option<String> {
    let escaped = value.iter().filter(|byte| **byte == quote || **byte == escape).count();
    let is_closed = written.len() > 1 && written.ends_with(&[quote]);
    if written.len() == value.len() + 2 + escaped && is_closed {
        return None;
    }
    let what = match written[1..].contains(&quote) {
        false => format!("a quote is opened in cell {cell} and never closed"),
        true => format!("cell {cell} goes on after its closing quote, or has none"),
    };
    let advice = if escape != quote {
        "inside quotes, the `escape` comes only before a quote or itself"
    } else if written.windows(2).any(|pair| pair == [b'\\', quote]) {
        SEE_ESCAPE
    } else {
        "a quote inside quotes is written twice; if quotes are plain text here, set the option `quote` to none"
    };
    Some(format!("{what}; {advice}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMAS: Dialect =
        Dialect { delimiter: b',', quote: Some(b'"'), escape: None, comment: None, trims: true };

    fn noise(rng: &mut fastrand::Rng, alphabet: &[u8]) -> Vec<u8> {
        (0..rng.usize(..40)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
    }

    #[test]
    fn a_cut_is_always_the_end_of_a_record() {
        let (mut rng, mut tokenizer) = (fastrand::Rng::with_seed(1), Tokenizer::new(COMMAS));
        for _ in 0..20_000 {
            let text = noise(&mut rng, b"aa,,\"\" \n\n\r");
            let (mut ends, mut end) = (vec![0], 0);
            while end < text.len() {
                end += tokenizer.split(&text[end..], true).unwrap().0;
                ends.push(end);
            }
            let cut = tokenizer.whole_records(&text[..rng.usize(..=text.len())]);
            assert!(ends.contains(&cut), "{cut} in {:?}", text.escape_ascii().to_string());
        }
    }

    #[test]
    fn an_open_quote_is_a_flaw_also_where_the_escape_is_padding() {
        let mut tokenizer = Tokenizer::new(Dialect { escape: Some(b' '), ..COMMAS });
        tokenizer.split(b"\"  ", true).unwrap();
        assert!(tokenizer.flaw.is_some());
    }

    #[test]
    fn both_ways_to_split_agree() {
        let (mut rng, mut tokenizer) = (fastrand::Rng::with_seed(2), Tokenizer::new(COMMAS));
        for _ in 0..5_000 {
            let cells = noise(&mut rng, b"a,, -+\xac\x00");
            for first in [&b"a,"[..], b"\"a\","] {
                let record = [first, &cells].concat();
                tokenizer.split(&record, true).unwrap();
                let expected = cells.split(|byte| *byte == b',').map(<[u8]>::trim_ascii);
                assert!(tokenizer.cells(&record).skip(1).eq(expected));
            }
        }
    }

    #[test]
    fn a_quoted_cell_is_sound_only_if_quoting_its_value_gives_it() {
        let (mut rng, mut tokenizer) = (fastrand::Rng::with_seed(3), Tokenizer::new(COMMAS));
        for _ in 0..20_000 {
            let inside: String = (0..rng.usize(..6)).map(|_| ['a', '"'][rng.usize(..2)]).collect();
            let cell = format!("\"{inside}");
            let record = format!("{cell}{}", ["", ",", "\n", " ,"][rng.usize(..4)]);
            tokenizer.split(record.as_bytes(), true).unwrap();
            let value = String::from_utf8_lossy(tokenizer.cell(record.as_bytes(), 0).0);
            let is_sound = format!("\"{}\"", value.replace('"', "\"\"")) == cell;
            assert_eq!(tokenizer.flaw.is_none(), is_sound, "{cell}");
        }
    }
}
