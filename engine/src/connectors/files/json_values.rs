//! Reads the JSON that the fast reader of clean lines cannot: arrays, values that span or share
//! lines, and rows with spellings of their own.

use penstock_core::connector::{Read, Reader, RowBuffer};
use penstock_core::error::Result;

use super::ROWS_A_CALL;
use super::input::{Buffer, Lines, Piece, bad_data};
use super::json_layout::{Framing, JsonLayout};
use crate::format::{Decoder, Frame};

pub(super) struct ValueReader<D> {
    rows: Rows,
    decoder: D,
}

enum Rows {
    Lines(Lines),
    Values(Values),
}

impl<D> ValueReader<D> {
    pub fn open(piece: Piece, layout: JsonLayout, decoder: D) -> Result<Self> {
        let rows = match layout.framing {
            Framing::Lines => Rows::Lines(Lines::open(piece)?),
            framing => Rows::Values(Values::open(piece, framing)?),
        };
        Ok(Self { rows, decoder })
    }
}

impl<T, D: Decoder<T>> Reader<T> for ValueReader<D> {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        for _ in 0..ROWS_A_CALL {
            if out.is_full() {
                break;
            }
            let next = match &mut self.rows {
                Rows::Lines(lines) => lines.next()?,
                Rows::Values(values) => values.next()?,
            };
            let Some((position, text)) = next else { return Ok(Read::Done) };
            if text.trim_ascii().is_empty() {
                continue;
            }
            match self.decoder.decode(Frame::new(text)) {
                Ok(row) => out.push(position, text.len(), row),
                Err(error) => out.reject(position, text.trim_ascii_end(), error),
            }
        }
        Ok(Read::More)
    }
}

/// Cuts a text into values by its brackets and quotes, and leaves it to serde to judge each.
struct Values {
    piece: Piece,
    buffer: Buffer,
    line: u64,
    after_cr: bool,
    /// The outermost brackets hold rows, and are not part of one.
    arrays: bool,
    in_array: bool,
    comma_may_follow: bool,
}

impl Values {
    fn open(piece: Piece, framing: Framing) -> Result<Self> {
        let mut values = Self {
            buffer: Buffer::of(&piece, 0)?,
            piece,
            line: 1,
            after_cr: false,
            arrays: framing == Framing::Array,
            in_array: false,
            comma_may_follow: false,
        };
        while let offset = values.buffer.offset()
            && offset < values.piece.skip
            && let Some((line, text)) = values.next()?
        {
            let end = offset + text.trim_ascii_end().len() as u64;
            values.piece.check_skipped(end, line)?;
        }
        Ok(values)
    }

    /// The line and the text of the next value. What lies between values is given as empty.
    fn next(&mut self) -> Result<Option<(u64, &[u8])>> {
        let Self { piece, line, arrays, in_array, comma_may_follow, .. } = self;
        let token = self.buffer.take(|text, ended| match text[0] {
            b'[' if *arrays && !*in_array => Some((1, false)),
            b']' if *in_array => Some((1, false)),
            b',' if *comma_may_follow => Some((1, false)),
            _ => match text.iter().take_while(|byte| byte.is_ascii_whitespace()).count() {
                0 => Some((value_len(text, *in_array).or(ended.then_some(text.len()))?, true)),
                spaces => Some((spaces, false)),
            },
        });
        let at_line = |error| piece.failed(error).context(format_args!("after line {line}"));
        let Some((text, is_value)) = token.map_err(at_line)? else {
            let cut_short = || piece.failed(bad_data("its array is never closed: it is cut short"));
            return if *in_array { Err(cut_short()) } else { Ok(None) };
        };
        let first_line = *line;
        for at in memchr::memchr2_iter(b'\n', b'\r', text) {
            let after_cr = at.checked_sub(1).map_or(self.after_cr, |before| text[before] == b'\r');
            *line += u64::from(text[at] == b'\r' || !after_cr);
        }
        self.after_cr = text.ends_with(b"\r");
        match (is_value, text[0]) {
            (true, first) => *comma_may_follow = *in_array || first == b'{' || first == b'[',
            (_, b'[' | b']') => (*in_array, *comma_may_follow) = (text[0] == b'[', false),
            (_, b',') => *comma_may_follow = false,
            _ => {}
        }
        Ok(Some((first_line, if is_value { text } else { &[] })))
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
            b'"' => loop {
                at += 1 + memchr::memchr2(b'"', b'\\', text.get(at + 1..)?)?;
                if text[at] == b'"' {
                    break;
                }
                at += 1;
            },
            _ => {}
        }
        at += 1;
        if depth == 0 {
            return Some(at);
        }
    }
}
