//! Parquet as a file format.

use std::sync::Arc;

use penstock_core::connector::Reader;
use penstock_core::error::Result;
use penstock_core::record::Record;

use super::footer::{self, Footers};
use super::reader::{GroupReader, row_groups};
use super::writer::{self, ParquetWriter};
use crate::format::arrow::Decoder;
use crate::format::context::FormatContext;
use crate::format::file::{FileFormat, FileWriter, ReadFiles, WriteFiles};
use crate::format::input::InputFile;
use crate::format::layout::{BinaryLayout, Ending, FileSplit, Join, Layout};
use crate::format::stored::Types;

#[derive(Clone, Debug, Default)]
pub(crate) struct ParquetFiles {
    /// The name of the codec to write with.
    pub compression: Option<String>,
    pub types: Types,
    footers: Arc<Footers>,
}

impl FileFormat for ParquetFiles {
    fn name(&self) -> &str {
        "parquet"
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Binary(self)
    }
}

impl<T: Record> ReadFiles<T> for ParquetFiles {
    fn reader(
        &self,
        file: Arc<dyn InputFile>,
        cx: &FormatContext<'_>,
    ) -> Result<Box<dyn Reader<T>>> {
        let decoder = Decoder::new::<T>(cx.schema().clone(), |field| cx.uses(field));
        let footer = self.footers.of(&*file)?;
        Ok(Box::new(GroupReader::open(file, &footer, &decoder)?))
    }
}

impl<T: Record> WriteFiles<T> for ParquetFiles {
    fn check_writable(&self, cx: &FormatContext<'_>) -> Result<()> {
        writer::codec_named(self.compression.as_deref())?;
        writer::check_columns(cx.schema(), &self.types, cx.partition_columns())
    }

    fn writer(&self, cx: &FormatContext<'_>) -> Result<Box<dyn FileWriter<T>>> {
        Ok(Box::new(ParquetWriter::new(
            cx,
            &self.types,
            writer::codec_named(self.compression.as_deref())?,
        )?))
    }
}

impl BinaryLayout for ParquetFiles {
    fn splits(&self, file: &dyn InputFile) -> Result<Option<Vec<FileSplit>>> {
        Ok(Some(row_groups(&self.footers.of(file)?)))
    }

    fn ending(&self, _: &dyn InputFile, head: &[u8], tail: &[u8]) -> Ending {
        if footer::is_missing(head, tail) { Ending::CutFile } else { Ending::Finished }
    }

    fn locate(&self, file: &dyn InputFile, position: u64) -> String {
        format!("row {}", file.range().map_or(0, |rows| rows.start) + position + 1)
    }

    fn join(&self) -> Option<Join> {
        Some(writer::join)
    }
}
