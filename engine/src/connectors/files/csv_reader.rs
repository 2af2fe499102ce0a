//! Reads CSV files, whose columns are matched to a record's fields by name.

use std::io;

use csv::ByteRecord;
use penstock_core::connector::{Read, Reader, RowBuffer};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::{Field, Schema};
use serde::de::value::{
    Error as CellError, MapAccessDeserializer, SeqAccessDeserializer, StrDeserializer,
};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Error as _};

use super::Files;
use super::csv_cell::Cell;
use super::input::{MAX_ROW_BYTES, Piece, row_too_long};

/// Keeps the bytes of the record that is being parsed, for its line number and for errors, and
/// fails once they are too many.
struct Tap {
    input: Box<dyn io::Read + Send>,
    kept: Vec<u8>,
    /// The offset in the file of `kept[0]`, and of the record.
    offset: u64,
    record: u64,
}

impl io::Read for Tap {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.kept.drain(..(self.record - self.offset) as usize);
        self.offset = self.record;
        if self.kept.len() > MAX_ROW_BYTES {
            return Err(row_too_long());
        }
        let len = self.input.read(into)?;
        self.kept.extend_from_slice(&into[..len]);
        Ok(len)
    }
}

pub(super) struct CsvReader {
    piece: Piece,
    csv: csv::Reader<Tap>,
    record: ByteRecord,
    schema: Schema,
    /// The file's columns, under the record's names where it has them.
    columns: Vec<Field>,
}

/// A header without case, spaces and punctuation.
fn loosely(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl CsvReader {
    pub fn open(files: &Files, piece: Piece, schema: Schema) -> Result<Self> {
        let mut csv = csv::ReaderBuilder::new();
        csv.has_headers(false)
            .flexible(true)
            .delimiter(files.delimiter_byte()?)
            .buffer_capacity(64 << 10);
        let csv =
            csv.from_reader(Tap { input: piece.open(0)?, kept: Vec::new(), offset: 0, record: 0 });
        let mut reader =
            Self { piece, csv, record: ByteRecord::new(), columns: schema.columns(), schema };
        if files.header && reader.next_record()? {
            let place = format!("{}, line {}", reader.piece.path.display(), reader.place().0);
            reader.columns = reader
                .header()
                .map_err(|error| Error::new(ErrorKind::Data, format!("{place}: {error}")))?;
        }
        Ok(reader)
    }

    fn header(&self) -> Result<Vec<Field>, String> {
        let name =
            |cell| std::str::from_utf8(cell).map(str::trim).map_err(|_| "the header is not UTF-8");
        let names = self.record.iter().map(name).collect::<Result<Vec<_>, _>>()?;
        let mut columns: Vec<_> = names.iter().map(|name| Field::new(*name, Schema::Any)).collect();
        let fields = match &self.schema {
            Schema::Struct(fields) => fields,
            Schema::Any => return Ok(columns),
            _ => return Ok(self.columns.clone()),
        };
        let mut found = false;
        for field in fields {
            let exact = names.contains(&&*field.name);
            let fits = |name: &str| match exact {
                true => name == field.name,
                false => {
                    loosely(name) == loosely(&field.name)
                        && fields.iter().all(|other| other.name != name)
                }
            };
            match (0..names.len()).filter(|&at| fits(names[at])).collect::<Vec<_>>()[..] {
                [] => {}
                [at] => (columns[at], found) = (field.clone(), true),
                _ => {
                    return Err(format!(
                        "the header has more than one column for `{}`",
                        field.name
                    ));
                }
            }
        }
        if !found && !fields.is_empty() {
            let wanted: Vec<_> = fields.iter().map(|field| &*field.name).collect();
            return Err(format!(
                "the header has none of the columns {}, but reads {:?}: see `delimiter` and `header`",
                wanted.join(", "),
                names.join(", ").chars().take(200).collect::<String>()
            ));
        }
        Ok(columns)
    }

    fn next_record(&mut self) -> Result<bool> {
        self.csv.get_mut().record = self.csv.position().byte();
        self.csv.read_byte_record(&mut self.record).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => self.piece.failed(error),
            other => self.piece.failed(io::Error::other(format!("{other:?}"))),
        })
    }

    /// The line on which the record starts, and its text.
    fn place(&self) -> (u64, &[u8]) {
        let Tap { kept, offset, record, .. } = self.csv.get_ref();
        let raw = &kept[(record - offset) as usize..(self.csv.position().byte() - offset) as usize];
        let (blank, text) =
            raw.split_at(raw.iter().take_while(|byte| b"\r\n".contains(byte)).count());
        let line = self.record.position().map_or(0, csv::Position::line);
        (line + blank.iter().filter(|byte| **byte == b'\n').count() as u64, text)
    }

    fn row<T: DeserializeOwned>(&self, text: &[u8]) -> Result<T, CellError> {
        if memchr::memchr(b'"', text).is_some()
            && memchr::memchr_iter(b'"', text).count() % 2 == 1
            && self.swallows_lines(text)
        {
            return Err(CellError::custom("a quote is opened and never closed"));
        }
        if self.record.len() != self.columns.len() {
            let (found, expected) = (self.record.len(), self.columns.len());
            let first_missing = self
                .columns
                .get(found)
                .map(|column| format!("; the first missing is `{}`", column.name));
            return Err(CellError::custom(format_args!(
                "{found} cells, where there are {expected} columns{}",
                first_missing.unwrap_or_default()
            )));
        }
        let mut cells = Cells { columns: &self.columns, record: &self.record, next: 0 };
        match &self.schema {
            Schema::Struct(_) | Schema::Any => {
                T::deserialize(Whole(MapAccessDeserializer::new(cells)))
            }
            Schema::Tuple(_) => T::deserialize(Whole(SeqAccessDeserializer::new(cells))),
            _ => cells.value(std::marker::PhantomData),
        }
    }

    /// The parser ends an open quote silently at the end of the file, with the lines after it in the cell.
    fn swallows_lines(&self, text: &[u8]) -> bool {
        self.record.iter().next_back().is_some_and(|last| last.contains(&b'\n'))
            && !text.trim_ascii_end().ends_with(b"\"")
    }
}

impl<T: DeserializeOwned> Reader<T> for CsvReader {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        while !out.is_full() {
            if !self.next_record()? {
                return Ok(Read::Done);
            }
            let (line, text) = self.place();
            match self.row(text) {
                Ok(row) => out.push(line, text.len(), row),
                Err(_) if text.trim_ascii().is_empty() => {}
                Err(error) => out.reject(line, text.trim_ascii_end(), error),
            }
        }
        Ok(Read::More)
    }
}

/// The cells of a record, as a map or a sequence.
struct Cells<'a> {
    columns: &'a [Field],
    record: &'a ByteRecord,
    next: usize,
}

impl<'de> Cells<'de> {
    fn value<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, CellError> {
        let (Field { name, schema, .. }, bytes) =
            (&self.columns[self.next], &self.record[self.next]);
        self.next += 1;
        seed.deserialize(Cell { bytes, schema })
            .map_err(|error| CellError::custom(format_args!("field `{name}`: {error}")))
    }
}

impl<'de> de::MapAccess<'de> for Cells<'de> {
    type Error = CellError;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, CellError> {
        self.columns
            .get(self.next)
            .map(|column| seed.deserialize(StrDeserializer::new(&column.name)))
            .transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, CellError> {
        self.value(seed)
    }
}

impl<'de> de::SeqAccess<'de> for Cells<'de> {
    type Error = CellError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, CellError> {
        (self.next < self.columns.len()).then(|| self.value(seed)).transpose()
    }
}

/// Lets a newtype around a record read as the record.
struct Whole<D>(D);

impl<'de, D: de::Deserializer<'de>> de::Deserializer<'de> for Whole<D> {
    type Error = D::Error;

    fn deserialize_any<V: de::Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_any(visitor)
    }

    fn deserialize_newtype_struct<V: de::Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}
