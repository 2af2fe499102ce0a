//! Reads JSON files whose rows are not lines.
//!
//! It cuts the text into values by brackets and quotes alone. serde_json's stream of values would
//! stop at the first malformed one, and this way that is one bad row.

use std::ops::Range;

use penstock_core::connector::{Read, Reader, RowBuffer};
use penstock_core::error::Result;

use super::keys::string_len;
use crate::format::buffer::{Buffer, ROWS_A_CALL, count_breaks};
use crate::format::codec::Decoder;
use crate::format::input::InputFile;
use crate::format::layout::RANGE_BYTES;
use crate::format::lines::decode_into;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    /// One row after another, with line breaks anywhere or nowhere.
    Values,
    /// The outermost brackets hold rows, and are not part of one.
    Array,
}

pub(super) struct ValueReader<D> {
    values: Values,
    range: Option<Range<u64>>,
    decoder: D,
}

impl<D> ValueReader<D> {
    pub fn open(file: &dyn InputFile, framing: Framing, decoder: D) -> Result<Self> {
        let range = file.range();
        let values = Values::open(file, framing, range.as_ref().map_or(0, |range| range.start))?;
        Ok(Self { values, range, decoder })
    }
}

impl<T, D: Decoder<T>> Reader<T> for ValueReader<D> {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        let Self { values, range, decoder } = self;
        for _ in 0..ROWS_A_CALL {
            let offset = values.buffer.offset();
            if range.as_ref().is_some_and(|range| offset >= range.end) {
                return Ok(Read::Done);
            } else if out.is_full() {
                break;
            }
            match values.next()? {
                Some((_, [])) => {}
                Some((line, text)) => {
                    let position = range.as_ref().map_or(line, |range| offset - range.start);
                    decode_into(decoder, text, position, text.len(), out)?;
                }
                None => return values.check_closed().map(|()| Read::Done),
            }
        }
        Ok(Read::More)
    }
}

/// As [`TextLayout::next_ranges`](crate::format::TextLayout::next_ranges). Each cut is at the start
/// of a value, and in an array of rows inside the array, so a reader needs nothing that came before.
pub(super) fn ranges(
    file: &dyn InputFile,
    framing: Framing,
    from: u64,
    budget: u64,
) -> Result<Vec<Range<u64>>> {
    let (mut values, mut ranges, mut start) =
        (Values::open(file, framing, from)?, Vec::new(), from);
    while start - from < budget
        && let offset = values.buffer.offset()
        && let Some((_, text)) = values.next()?
    {
        if !text.is_empty()
            && values.in_array == (framing == Framing::Array)
            && offset - start >= RANGE_BYTES.min(budget)
        {
            ranges.push(start..offset);
            start = offset;
        }
    }
    Ok(ranges)
}

struct Values {
    buffer: Buffer,
    framing: Framing,
    /// It has begun at the start of the file, so `line` is a line of that.
    is_whole: bool,
    /// The line that the next token starts on.
    line: u64,
    /// The last token ended in CR, so an LF is the same line break.
    after_cr: bool,
    in_array: bool,
    comma_may_follow: bool,
}

impl Values {
    fn open(file: &dyn InputFile, framing: Framing, start: u64) -> Result<Self> {
        let buffer = Buffer::open(file, start)?;
        let mut values = Self {
            buffer,
            framing,
            is_whole: start == 0,
            line: 1,
            after_cr: false,
            in_array: framing == Framing::Array && start > 0,
            comma_may_follow: false,
        };
        while let offset = values.buffer.offset()
            && offset < file.already_read()
            && let Some((line, text)) = values.next()?
        {
            file.check_skipped(offset + text.len() as u64, line)?;
        }
        Ok(values)
    }

    fn check_closed(&self) -> Result<()> {
        match self.in_array {
            true => Err(self.buffer.damaged("its array is never closed: it is cut short")),
            false => Ok(()),
        }
    }

    /// The line and the text of the next value. What lies between values is given as empty.
    fn next(&mut self) -> Result<Option<(u64, &[u8])>> {
        let Self { framing, line, in_array, comma_may_follow, .. } = self;
        let token = self.buffer.take(|text, ended| match text[0] {
            b'[' if *framing == Framing::Array && !*in_array => Some((1, false)),
            b']' if *in_array => Some((1, false)),
            b',' if *comma_may_follow => Some((1, false)),
            _ => match text.iter().take_while(|byte| byte.is_ascii_whitespace()).count() {
                0 => Some((value_len(text, *in_array).or(ended.then_some(text.len()))?, true)),
                spaces => Some((spaces, false)),
            },
        });
        let token = token.map_err(|error| match self.is_whole {
            true => error.context(format_args!("after line {line}")),
            false => error,
        })?;
        let Some((text, is_value)) = token else { return Ok(None) };
        let first_line = *line;
        *line += count_breaks(text) - u64::from(self.after_cr && text[0] == b'\n');
        self.after_cr = text.ends_with(b"\r");
        match (is_value, text[0]) {
            (true, first) => *comma_may_follow = *in_array || first == b'{' || first == b'[',
            (_, b'[' | b']') => (*in_array, *comma_may_follow) = (text[0] == b'[', false),
            (_, b',') => *comma_may_follow = false,
            _ => {}
        }
        Ok(Some((first_line, if is_value { text.trim_ascii_end() } else { &[] })))
    }
}

/// The length of the value that `text` starts with, if it ends there.
fn value_len(text: &[u8], in_array: bool) -> Option<usize> {
    if !matches!(text[0], b'{' | b'[' | b'"') {
        let ends = |byte: &u8| b"\r\n".contains(byte) || in_array && b",]".contains(byte);
        return text[1..].iter().position(ends).map(|len| len + 1);
    }
    let (mut at, mut depth) = (0, 0_usize);
    loop {
        match text.get(at)? {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b'"' => at += string_len(&text[at..])? - 1,
            _ => {}
        }
        at += 1;
        if depth == 0 {
            return Some(at);
        }
    }
}

/// The objects or arrays of a line that has several, and nothing else but commas.
pub(super) fn on_one_line(line: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut rest, mut values) = (line.trim_ascii(), Vec::new());
    while let [b'{' | b'[', ..] = rest {
        let value = rest.split_off(..value_len(rest, false)?)?;
        if rest.is_empty() && values.is_empty() {
            return None;
        }
        values.push(value);
        rest = rest.trim_ascii_start();
        rest = rest.strip_prefix(b",").unwrap_or(rest).trim_ascii_start();
    }
    (rest.is_empty() && values.len() > 1).then_some(values)
}
