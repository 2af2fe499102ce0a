//! CSV as a file format. A cell may hold a line break, so only a pass from the start of a file can
//! tell where a row starts.

use std::ops::Range;
use std::sync::Arc;

use penstock_core::connector::Reader;
use penstock_core::error::{Result, refused};
use penstock_core::record::{Record, Schema};

use super::header::Header;
use super::options::CsvFiles;
use super::reader::CsvReader;
use super::tokenizer::Tokenizer;
use super::writer::CsvWriter;
use crate::format::context::FormatContext;
use crate::format::file::{FileFormat, FileWriter, ReadFiles, WriteFiles};
use crate::format::input::InputFile;
use crate::format::layout::{
    Ending, HEAD_BYTES, HeaderOnly, Layout, RANGE_BYTES, TextLayout, finished_ranges, has_lone_cr,
};

impl FileFormat for CsvFiles {
    fn name(&self) -> &str {
        "csv"
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Text(self)
    }
}

impl<T: Record> ReadFiles<T> for CsvFiles {
    fn check_readable(&self, _: &FormatContext<'_>) -> Result<()> {
        self.check_characters()
    }

    fn reader(
        &self,
        file: Arc<dyn InputFile>,
        cx: &FormatContext<'_>,
    ) -> Result<Box<dyn Reader<T>>> {
        Ok(Box::new(CsvReader::open(self, &*file, cx.schema())?))
    }
}

impl<T: Record> WriteFiles<T> for CsvFiles {
    fn check_writable(&self, _: &FormatContext<'_>) -> Result<()> {
        if self.quote == Some(None) {
            return Err(refused("a sink needs a `quote`, or it could not write every value"));
        }
        self.check_characters()
    }

    fn writer(&self, cx: &FormatContext<'_>) -> Result<Box<dyn FileWriter<T>>> {
        Ok(Box::new(CsvWriter::new(self, cx.schema())))
    }
}

impl TextLayout for CsvFiles {
    fn ranges(
        &self,
        file: &dyn InputFile,
        schema: &Schema,
        workers: usize,
    ) -> Result<Option<Vec<Range<u64>>>> {
        // Only other workers can repay the pass.
        if workers == 1 || has_lone_cr(&file.head(HEAD_BYTES)?.0) {
            return Ok(None);
        }
        let mut ranges = self.finished_rows(file, schema, 0, u64::MAX)?;
        let end = ranges.last().map_or(0, |range| range.end);
        ranges.extend((end < file.size()).then_some(end..file.size()));
        Ok(Some(ranges))
    }

    fn next_ranges(
        &self,
        file: &dyn InputFile,
        schema: &Schema,
        from: u64,
        budget: u64,
    ) -> Result<Option<Vec<Range<u64>>>> {
        let can_cut = !has_lone_cr(&file.head(HEAD_BYTES)?.0);
        can_cut.then(|| self.finished_rows(file, schema, from, budget)).transpose()
    }

    fn finished_rows(
        &self,
        file: &dyn InputFile,
        schema: &Schema,
        from: u64,
        budget: u64,
    ) -> Result<Vec<Range<u64>>> {
        // A header that is half written would be refused.
        if from == 0 && !file.head(RANGE_BYTES as usize)?.0.contains(&b'\n') {
            return Ok(Vec::new());
        }
        let header = Header::detect(self, file, schema)?;
        let (mut tokenizer, first) = (Tokenizer::new(header.dialect), from.max(header.rows.offset));
        finished_ranges(file, from, first, budget, &mut |text| tokenizer.whole_records(text))
    }

    fn ending(&self, tail: &[u8], _: bool) -> Ending {
        match tail.ends_with(b"\n") {
            true if self.dialect(b',').quote.is_some_and(|quote| tail.contains(&quote)) => {
                Ending::LikelyFinished
            }
            true => Ending::Finished,
            false => Ending::Unknown,
        }
    }

    fn first_row_end(&self, head: &[u8], _: &Schema) -> Option<usize> {
        memchr::memchr_iter(b'\n', head).nth(self.has_header().into())
    }

    fn header_only(&self, file: &dyn InputFile, schema: &Schema) -> Result<Option<HeaderOnly>> {
        Header::detect(self, file, schema)?.if_alone(file, schema)
    }
}
