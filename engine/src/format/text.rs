//! Plain text, in which a line is a row of one column.

use std::sync::Arc;

use penstock_core::connector::Reader;
use penstock_core::error::{Result, refused};
use penstock_core::record::{Field, Record, Schema};

use super::cells::Cells;
use super::codec::{Decoder, Encoder, Frame, RowError};
use super::context::FormatContext;
use super::csv::RowCells;
use super::file::{FileFormat, FileWriter, ReadFiles, WriteFiles};
use super::folders::FolderValue;
use super::input::InputFile;
use super::layout::{ByLine, Layout};
use super::lines::{BlankLines, LineReader, LineWriter};
use super::scalar::PLAIN;

pub(super) struct TextFiles;

impl FileFormat for TextFiles {
    fn name(&self) -> &str {
        "text"
    }

    fn extension(&self) -> &str {
        "txt"
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Text(&ByLine)
    }
}

impl<T: Record> ReadFiles<T> for TextFiles {
    fn reader(
        &self,
        file: Arc<dyn InputFile>,
        cx: &FormatContext<'_>,
    ) -> Result<Box<dyn Reader<T>>> {
        let (schema, mut columns) = (cx.schema().clone(), cx.schema().columns());
        let mut folders = FolderValue::all(file.path(), &schema, &PLAIN);
        folders.truncate(if columns.len() == 1 { 0 } else { usize::MAX });
        let in_folders: Vec<_> = folders.iter().map(|folder| folder.field.name.clone()).collect();
        check_one_column(&cx.clone().partitioned_by(&in_folders))?;
        columns.sort_by_key(|column| in_folders.contains(&column.name));
        let decoder =
            TextDecoder { wanted: (0..columns.len()).collect(), schema, columns, folders };
        LineReader::open(&*file, decoder, BlankLines::AreRows, |_| None)
    }
}

impl<T: Record> WriteFiles<T> for TextFiles {
    fn check_writable(&self, cx: &FormatContext<'_>) -> Result<()> {
        check_one_column(cx)
    }

    fn writer(&self, cx: &FormatContext<'_>) -> Result<Box<dyn FileWriter<T>>> {
        let (cells, left_out) = (Cells::new(cx.schema()), cx.partition_columns().to_vec());
        Ok(Box::new(LineWriter { encoder: TextEncoder { cells, left_out }, check_breaks: true }))
    }
}

/// Refuses rows that have other than one column, apart from those that name folders.
fn check_one_column(cx: &FormatContext<'_>) -> Result<()> {
    let mut names: Vec<_> = cx.schema().columns().into_iter().map(|column| column.name).collect();
    names.retain(|name| !cx.partition_columns().contains(name));
    if names.len() == 1 || *cx.schema() == Schema::Any {
        return Ok(());
    }
    Err(refused(format_args!(
        "a line of text is one column, such as a `String`, but these rows have {}: {}",
        names.len(),
        names.join(", ")
    )))
}

struct TextDecoder {
    schema: Schema,
    /// That of the line, and then those of the folders.
    columns: Vec<Field>,
    wanted: Vec<usize>,
    folders: Vec<FolderValue>,
}

impl<T: Record> Decoder<T> for TextDecoder {
    /// A line reads as a CSV cell in quotes, which keeps its spaces.
    fn decode(&mut self, frame: Frame<'_>) -> Result<T, RowError> {
        let Self { columns, wanted, folders, .. } = self;
        let cells = RowCells {
            columns,
            wanted,
            spelling: &PLAIN,
            folders,
            cell: |_| (frame.bytes(), true),
        };
        cells.read(&self.schema, &mut None).map_err(RowError::bad)
    }
}

struct TextEncoder {
    cells: Cells,
    /// The columns that name folders.
    left_out: Vec<String>,
}

impl<T: Record> Encoder<T> for TextEncoder {
    fn encode(&mut self, row: &T, out: &mut Vec<u8>) -> Result<(), RowError> {
        self.cells.fill(row).map_err(RowError::bad)?;
        let mut lines = (self.cells.names().zip(self.cells.texts()))
            .filter(|(name, _)| !self.left_out.iter().any(|column| column == name));
        let (Some((_, line)), None) = (lines.next(), lines.next()) else {
            return Err(RowError::bad(
                "a row has other than one column, and so cannot be a line of text: write CSV or JSON",
            ));
        };
        out.extend_from_slice(line.unwrap_or_default().as_bytes());
        Ok(())
    }
}
