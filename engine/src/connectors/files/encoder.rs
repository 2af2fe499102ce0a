//! How rows become the bytes of a file, in each format.

use std::borrow::Cow;

use penstock_core::error::Result;
use penstock_core::record::{Record, Schema};

use super::csv::CsvWriter;
use super::format::Format;
#[cfg(feature = "parquet")]
use super::parquet;
use super::{Files, text};
use crate::format::cells::Cells;
use crate::format::{Encode, Json};

/// The part of a file that is in memory.
#[derive(Default)]
pub(super) struct Body {
    /// The bytes that come next in the file.
    pub unwritten: Vec<u8>,
    /// The rows that are not bytes yet.
    #[cfg(feature = "parquet")]
    table: Option<Box<parquet::Table>>,
}

impl Body {
    /// About how much it will add to the file.
    pub fn len(&self) -> u64 {
        #[cfg(feature = "parquet")]
        if let Some(table) = &self.table {
            return self.unwritten.len() as u64 + table.pending_bytes();
        }
        self.unwritten.len() as u64
    }

    /// The memory of the rows that are not bytes yet.
    pub fn held(&self) -> usize {
        #[cfg(feature = "parquet")]
        if let Some(table) = &self.table {
            return table.memory();
        }
        0
    }

    /// Turns all its rows into bytes.
    pub fn release(&mut self) -> Result<()> {
        #[cfg(feature = "parquet")]
        if let Some(table) = &mut self.table {
            table.end_group(&mut self.unwritten)?;
        }
        Ok(())
    }

    /// Turns all its rows into bytes, and ends the file.
    pub fn end(&mut self) -> Result<()> {
        #[cfg(feature = "parquet")]
        if let Some(table) = self.table.take() {
            table.finish(&mut self.unwritten)?;
        }
        Ok(())
    }
}

/// Turns rows into the bytes of a file.
pub(super) struct Encoder {
    files: Files,
    schema: Schema,
    csv: CsvWriter,
    cells: Cells,
    header: Option<Vec<u8>>,
}

impl Encoder {
    pub fn new(files: &Files, schema: &Schema) -> Self {
        let (csv, cells) = (CsvWriter::new(files), Cells::new(schema));
        Self { files: files.clone(), schema: schema.clone(), csv, cells, header: None }
    }

    /// Takes the next row. The cells are filled if the format or the partitions need them. After
    /// an error, which is the row's own, the encoder is as it was.
    pub fn load(&mut self, row: &impl Record) -> Result<&Cells> {
        if matches!(self.files.format, Format::Csv | Format::Text)
            || !self.files.partition_by.is_empty()
        {
            let filled = self.cells.fill(row);
            // Half of an untyped row must not decide what the columns are.
            if filled.is_err() && self.header.is_none() {
                self.cells = Cells::new(&self.schema);
            }
            filled?;
        }
        // The columns of an untyped row are known only now.
        self.header.get_or_insert_with(|| {
            let mut header = Vec::new();
            if self.files.format == Format::Csv && self.files.has_header() {
                self.csv.header(&self.cells, &mut header);
            }
            header
        });
        Ok(&self.cells)
    }

    /// What each file starts with. Files with the same header can be joined by leaving out all but the first.
    pub fn header(&self) -> &[u8] {
        self.header.as_deref().unwrap_or_default()
    }

    /// What files have in common that can be joined.
    pub fn kind(&self) -> Cow<'_, [u8]> {
        match self.files.format {
            #[cfg(feature = "parquet")]
            Format::Parquet => self.schema.to_string().into_bytes().into(),
            _ => self.header().into(),
        }
    }

    /// Writes the row that was last loaded. Where that row is at fault, it writes nothing, and
    /// gives what is wrong with it.
    pub fn write(&self, row: &impl Record, body: &mut Body) -> Result<Option<String>> {
        let out = &mut body.unwritten;
        match self.files.format {
            #[cfg(feature = "parquet")]
            Format::Parquet => {
                let table = match &mut body.table {
                    Some(table) => table,
                    none => none.insert(Box::new(parquet::Table::new(&self.files, &self.schema)?)),
                };
                return table.push(row, out);
            }
            Format::Csv => self.csv.row(&self.cells, self.header(), out),
            Format::Text => match text::line_of(&self.cells, &self.files.partition_by) {
                Ok(line) => {
                    out.extend_from_slice(line);
                    out.push(b'\n');
                }
                Err(error) => return Ok(Some(error.to_string())),
            },
            Format::Json => {
                let start = out.len();
                if let Err(error) = Json.encode(row, out) {
                    out.truncate(start);
                    return Ok(Some(error.to_string()));
                }
                out.push(b'\n');
            }
        }
        Ok(None)
    }
}
