//! CSV: finding records and cells, finding the header, and reading and writing rows.

mod cell;
mod files;
mod header;
mod options;
mod reader;
mod row;
mod search;
mod tokenizer;
mod writer;

pub(super) use options::CsvFiles;
pub(super) use row::RowCells;
