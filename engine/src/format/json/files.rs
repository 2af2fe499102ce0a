//! JSON files. They are written one row a line, and the start of one tells how to read it.

use std::ops::Range;
use std::sync::Arc;

use penstock_core::connector::Reader;
use penstock_core::error::Result;
use penstock_core::record::{Record, Schema};
use serde::de::IgnoredAny;

use super::codec::Json;
use super::decoder::JsonDecoder;
use super::numbers::with_stand_ins;
use super::values::{self, Framing, ValueReader};
use crate::format::codec::Encode;
use crate::format::context::FormatContext;
use crate::format::file::{FileFormat, FileWriter, ReadFiles, WriteFiles};
use crate::format::input::{BOM, InputFile};
use crate::format::layout::{ByLine, Ending, HEAD_BYTES, Layout, TextLayout};
use crate::format::lines::{BlankLines, LineReader, LineWriter};

/// So many rows are looked at for where they end.
const SAMPLE: usize = 3;

#[derive(Clone, Debug, Default)]
pub(in crate::format) struct JsonFiles {
    pub codec: Arc<Json>,
}

impl FileFormat for JsonFiles {
    fn name(&self) -> &str {
        "json"
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Text(self)
    }
}

impl<T: Record> ReadFiles<T> for JsonFiles {
    fn reader(
        &self,
        file: Arc<dyn InputFile>,
        cx: &FormatContext<'_>,
    ) -> Result<Box<dyn Reader<T>>> {
        let decoder = JsonDecoder::new::<T>(&self.codec.spelling, cx, Some(&*file))?;
        match framing(&*file, cx.schema())? {
            None => LineReader::open(&*file, decoder, BlankLines::AreSkipped, values::on_one_line),
            Some(framing) => Ok(Box::new(ValueReader::open(&*file, framing, decoder)?)),
        }
    }
}

impl<T: Record> WriteFiles<T> for JsonFiles {
    fn writer(&self, cx: &FormatContext<'_>) -> Result<Box<dyn FileWriter<T>>> {
        let encoder = Encode::<T>::encoder(self.codec.clone(), cx)?;
        Ok(Box::new(LineWriter { encoder, check_breaks: false }))
    }
}

impl TextLayout for JsonFiles {
    fn ranges(
        &self,
        file: &dyn InputFile,
        schema: &Schema,
        workers: usize,
    ) -> Result<Option<Vec<Range<u64>>>> {
        framing(file, schema)?.map_or_else(|| ByLine.ranges(file, schema, workers), |_| Ok(None))
    }

    fn next_ranges(
        &self,
        file: &dyn InputFile,
        schema: &Schema,
        from: u64,
        budget: u64,
    ) -> Result<Option<Vec<Range<u64>>>> {
        match framing(file, schema)? {
            None => ByLine.next_ranges(file, schema, from, budget),
            Some(framing) => values::ranges(file, framing, from, budget).map(Some),
        }
    }

    fn can_read_unfinished(&self, file: &dyn InputFile, schema: &Schema) -> Result<bool> {
        // Half of a pretty-printed value would pass for broken lines.
        let head = file.head(HEAD_BYTES)?.0;
        let first_line = head.trim_ascii_start().split(|byte| *byte == b'\n').next();
        Ok(parse(first_line.unwrap_or_default()).is_ok() && framing(file, schema)?.is_none())
    }

    fn ending(&self, tail: &[u8], is_all: bool) -> Ending {
        let text = tail.trim_ascii_end();
        let start = memchr::memrchr(b'\n', text).map(|at| at + 1).or(is_all.then_some(0));
        // The last line tells only if it starts a row.
        let line = start.map(|start| &text[start..]).filter(|line| opens(line.first()));
        match line.map(parse) {
            Some(Ok(_)) => Ending::Finished,
            _ if tail.ends_with(b"\n") => Ending::LikelyFinished,
            Some(Err(error)) if error.is_eof() => Ending::CutRow,
            _ => Ending::Unknown,
        }
    }

    fn closing_byte(&self, head: &[u8], schema: &Schema) -> Option<u8> {
        is_array_of_rows(head.strip_prefix(BOM).unwrap_or(head), schema).then_some(b']')
    }

    fn first_row_end(&self, head: &[u8], schema: &Schema) -> Option<usize> {
        memchr::memchr(self.closing_byte(head, schema).map_or(b'\n', |_| b'}'), head)
    }
}

/// How the rows are laid out, or `None` for one a line.
fn framing(file: &dyn InputFile, schema: &Schema) -> Result<Option<Framing>> {
    // Any other range is one of lines.
    if file.range().is_some() && !file.is_piecewise() {
        return Ok(None);
    }
    let (head, whole) = file.head(HEAD_BYTES)?;
    if is_array_of_rows(&head, schema) {
        return Ok(Some(Framing::Array));
    }
    let head = String::from_utf8_lossy(&head);
    let head = with_stand_ins(&head);
    Ok(spans_or_shares_lines(head.as_bytes().trim_ascii_start(), whole).then_some(Framing::Values))
}

fn parse(line: &[u8]) -> serde_json::Result<IgnoredAny> {
    serde_json::from_str(&with_stand_ins(&String::from_utf8_lossy(line)))
}

fn opens(byte: Option<&u8>) -> bool {
    matches!(byte, Some(b'{' | b'['))
}

/// How many brackets a row opens with, if its type says.
fn brackets(schema: &Schema) -> Option<usize> {
    match schema {
        Schema::Any | Schema::Json => None,
        Schema::Bytes => Some(1),
        Schema::Optional(inner) => brackets(inner),
        Schema::List(item) => Some(1 + brackets(item)?),
        Schema::Tuple(items) => Some(1 + items.first().map_or(Some(0), brackets)?),
        _ => Some(0),
    }
}

fn is_array_of_rows(text: &[u8], schema: &Schema) -> bool {
    let mut bytes = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    match brackets(schema) {
        Some(own) => bytes.take_while(|byte| **byte == b'[').count() > own,
        // An untyped row may be an array too, so it takes one array of objects with nothing after it.
        None if matches!(schema, Schema::Any | Schema::Json) => {
            let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
            (bytes.next(), bytes.next()) == (Some(&b'['), Some(&b'{'))
                && !matches!((values.next(), values.next()), (Some(Ok(_)), Some(Ok(_))))
        }
        None => false,
    }
}

/// Whether a sound value spans lines or shares one. A line that is merely broken does not count,
/// since it would swallow the good lines after it.
fn spans_or_shares_lines(mut text: &[u8], whole: bool) -> bool {
    let has_break = |text: &[u8]| memchr::memchr2(b'\n', b'\r', text).is_some();
    for _ in 0..SAMPLE {
        if !opens(text.first()) {
            break;
        }
        let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
        if let Some(Err(error)) = values.next() {
            return error.is_eof() && !whole && has_break(text);
        }
        let (value, rest) = text.split_at(values.byte_offset());
        let next = rest.iter().find(|byte| !b" \t".contains(byte));
        if has_break(value) || opens(next) || next == Some(&b',') {
            return true;
        }
        text = rest.trim_ascii_start();
    }
    false
}
