//! CSV: finding records and cells, finding the header, and reading and writing rows.

mod cell;
mod layout;
mod reader;
mod record;
mod row;
mod writer;

pub(super) use layout::Layout;
pub(super) use reader::CsvReader;
pub(super) use record::whole_records;
pub(super) use row::from_line;
pub(super) use writer::CsvWriter;
