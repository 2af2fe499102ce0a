//! Files of one frame a line, for any codec.

use std::ops::Range;
use std::sync::Arc;

use penstock_core::connector::{Read, Reader, RowBuffer};
use penstock_core::error::Result;

use super::buffer::{Buffer, first_line};
use super::codec::{Decode, Decoder, Encode, Encoder, Frame, RowError};
use super::context::FormatContext;
use super::file::{FileFormat, FileWriter, ReadFiles, WriteFiles};
use super::input::InputFile;
use super::layout::{ByLine, Layout};
use super::messages::shown;

/// Lines are checked for UTF-8 about this many bytes at a time.
const BLOCK_BYTES: u64 = 8 << 10;

/// The file format that has one frame of a codec on each line. A line ends in LF, CRLF or CR, so a
/// frame that holds either is a bad row.
///
/// ```
/// use penstock::format::Lines;
/// use penstock::prelude::*;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("a.hex");
/// std::fs::write(&path, "ff\n\n10\n")?;
/// let hex = |line: &[u8]| u32::from_str_radix(&String::from_utf8_lossy(line), 16);
/// let files = Files::new(Lines::new("hex", hex).skip_blank_lines(), path);
/// assert_eq!(Session::new()?.read().source(files).load::<u32>()?.collect()?, [255, 16]);
/// # Ok::<(), BoxError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Lines<C> {
    name: String,
    codec: Arc<C>,
    blank_lines: BlankLines,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BlankLines {
    AreRows,
    AreSkipped,
}

impl<C> Lines<C> {
    /// The lines of `codec`. `name` names the format, and is the extension of its files.
    pub fn new(name: impl Into<String>, codec: C) -> Self {
        Self { name: name.into(), codec: Arc::new(codec), blank_lines: BlankLines::AreRows }
    }

    /// Leaves out lines of nothing but white space, which otherwise go to the decoder.
    pub fn skip_blank_lines(self) -> Self {
        Self { blank_lines: BlankLines::AreSkipped, ..self }
    }
}

impl<C: Send + Sync + 'static> FileFormat for Lines<C> {
    fn name(&self) -> &str {
        &self.name
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Text(&ByLine)
    }
}

impl<T: 'static, C: Decode<T>> ReadFiles<T> for Lines<C> {
    fn reader(
        &self,
        file: Arc<dyn InputFile>,
        cx: &FormatContext<'_>,
    ) -> Result<Box<dyn Reader<T>>> {
        LineReader::open(&*file, self.codec.clone().decoder(cx)?, self.blank_lines, |_| None)
    }
}

impl<T: 'static, C: Encode<T>> WriteFiles<T> for Lines<C> {
    fn writer(&self, cx: &FormatContext<'_>) -> Result<Box<dyn FileWriter<T>>> {
        Ok(Box::new(LineWriter { encoder: self.codec.clone().encoder(cx)?, check_breaks: true }))
    }
}

/// Hands over the row in a frame that took `bytes` of input, or the bad row.
#[inline(never)]
pub(crate) fn decode_into<T>(
    decoder: &mut impl Decoder<T>,
    frame: &[u8],
    position: u64,
    bytes: usize,
    out: &mut RowBuffer<'_, T>,
) -> Result<()> {
    match decoder.decode(Frame::new(frame)) {
        Ok(row) => {
            out.push(position, bytes, row);
            out.keep_original(position, frame);
        }
        Err(RowError::Bad(reason)) => out.reject(position, frame, reason),
        Err(RowError::Fatal(error)) => return Err(error),
    }
    Ok(())
}

/// The lines of a file, or those that start in its range. Ranges meet after an LF.
struct LineInput {
    buffer: Buffer,
    range: Option<Range<u64>>,
    /// How many lines have been read.
    line: u64,
    /// The last of them ended in LF.
    after_lf: bool,
}

impl LineInput {
    fn open(file: &dyn InputFile) -> Result<Self> {
        let start = file.range().map_or(0, |range| range.start);
        let (mut buffer, mut line) = (Buffer::open(file, start.saturating_sub(1))?, 0);
        if start > 0 {
            // The first line is the end of one that belongs to the range before.
            buffer.take(|text, ended| {
                let end = memchr::memchr(b'\n', text).map(|at| at + 1);
                Some((end.or(ended.then_some(text.len()))?, ()))
            })?;
        }
        while let offset = buffer.offset()
            && offset < file.already_read()
            && let Some((_, len)) = buffer.take(first_line)?
        {
            line += 1;
            file.check_skipped(offset + len as u64, line)?;
        }
        Ok(Self { buffer, range: file.range(), line, after_lf: true })
    }

    /// Takes some whole lines. It gives them also as text, as far as they are UTF-8 and end in LF.
    fn next_block(&mut self) -> Result<Option<(&[u8], &str)>> {
        let end = self.range.as_ref().map_or(u64::MAX, |range| range.end);
        let left = end.saturating_sub(self.buffer.offset());
        if left == 0 && self.after_lf {
            return Ok(None);
        }
        // The line that holds this byte is the block's last, so no line starts beyond the range.
        let last = left.clamp(1, BLOCK_BYTES) as usize - 1;
        let block = self.buffer.take(|text, ended| {
            let last = last.min(text.len());
            Some((last + first_line(&text[last..], ended)?.0, ()))
        })?;
        Ok(block.map(|(block, ())| {
            self.after_lf = block.ends_with(b"\n");
            let valid = || block.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            (
                block,
                if self.after_lf {
                    simdutf8::basic::from_utf8(block).unwrap_or_else(|_| valid())
                } else {
                    ""
                },
            )
        }))
    }
}

pub(super) struct LineReader<D> {
    input: LineInput,
    decoder: D,
    blank_lines: BlankLines,
    split: SplitLine,
}

/// Gives the frames of a line that has several.
pub(super) type SplitLine = fn(&[u8]) -> Option<Vec<&[u8]>>;

impl<D> LineReader<D> {
    pub fn open<T>(
        file: &dyn InputFile,
        decoder: D,
        blank_lines: BlankLines,
        split: SplitLine,
    ) -> Result<Box<dyn Reader<T>>>
    where
        D: Decoder<T>,
    {
        Ok(Box::new(Self { input: LineInput::open(file)?, decoder, blank_lines, split }))
    }
}

impl<T, D: Decoder<T>> Reader<T> for LineReader<D> {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        let Self { input, decoder, blank_lines, split } = self;
        // It returns after 2 MiB even if all was blank, so that its query can be stopped.
        for _ in 0..256 {
            let from_start = input.range.as_ref().map(|range| input.buffer.offset() - range.start);
            let (mut line, mut at) = (input.line, 0);
            let Some((block, text)) = input.next_block()? else { return Ok(Read::Done) };
            while at < block.len() && !out.is_full() {
                line += 1;
                let position = from_start.map_or(line, |offset| offset + at as u64);
                if let Some(lines) = text.get(at..)
                    && let Some(len) =
                        decoder.decode_first_line(lines, |row, len| out.push(position, len, row))
                {
                    out.keep_original(position, &block[at..at + len - 1]);
                    at += len;
                    continue;
                }
                let (len, frame_len) = first_line(&block[at..], true).expect("the text has ended");
                let frame = &block[at..at + frame_len];
                if let Some(frames) = split(frame) {
                    for (number, frame) in frames.into_iter().enumerate() {
                        decode_into(
                            decoder,
                            frame,
                            position,
                            if number == 0 { len } else { 0 },
                            out,
                        )?;
                    }
                } else if *blank_lines == BlankLines::AreRows || !frame.trim_ascii().is_empty() {
                    decode_into(decoder, frame, position, len, out)?;
                }
                at += len;
            }
            let unread = block.len() - at;
            input.line = line;
            if unread > 0 {
                input.buffer.put_back(unread);
                input.after_lf = false;
                break;
            }
        }
        Ok(Read::More)
    }
}

pub(super) struct LineWriter<E> {
    pub encoder: E,
    /// The encoder could write a line break, so each frame is searched for one.
    pub check_breaks: bool,
}

impl<T, E: Encoder<T>> FileWriter<T> for LineWriter<E> {
    fn write(&mut self, row: &T, out: &mut Vec<u8>) -> Result<(), RowError> {
        let start = out.len();
        let error = match self.encoder.encode(row, out) {
            Ok(())
                if self.check_breaks && memchr::memchr2(b'\n', b'\r', &out[start..]).is_some() =>
            {
                RowError::bad(format_args!(
                    "the row {} has a line break, and so cannot be a line of text: write CSV or JSON",
                    shown(&out[start..])
                ))
            }
            Ok(()) => {
                out.push(b'\n');
                return Ok(());
            }
            Err(error) => error,
        };
        out.truncate(start);
        Err(error)
    }
}
