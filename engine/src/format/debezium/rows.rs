//! Reads the cells of Debezium's rows.

use std::sync::Arc;

use penstock_core::connector::edit::{Cell, CellDecoder};
use penstock_core::error::Result;
use penstock_core::record::Record;

use crate::format::codec::{Decode, Decoder, Frame, RowError};
use crate::format::context::FormatContext;
use crate::format::json::Json;

/// The forms of cells, which checkpoints hold: a value's JSON, and why it has none. A column that the
/// record lacks is a null cell.
pub(super) const JSON: u8 = 0;
pub(super) const UNREADABLE: u8 = 1;

pub(crate) struct RowDecoder<T> {
    /// The topics, for messages.
    label: String,
    /// The name of each field, as JSON.
    names: Vec<String>,
    json: Box<dyn Decoder<T>>,
}

impl<T: Record> RowDecoder<T> {
    pub fn new(label: String) -> Result<Self> {
        let schema = T::schema();
        let names = schema
            .columns()
            .into_iter()
            .map(|field| serde_json::Value::from(field.name).to_string());
        let json = Arc::new(Json.binary_format("base64")).decoder(&FormatContext::new(&schema))?;
        Ok(Self { label, names: names.collect(), json: Box::new(json) })
    }

    fn object(&self, cells: &[u8]) -> Vec<u8> {
        let mut object = vec![b'{'];
        for (name, cell) in self.names.iter().zip(Cell::all(cells)) {
            if let Cell::Value(JSON, json) = cell {
                object.extend((object.len() > 1).then_some(b','));
                [name.as_bytes(), b":", json]
                    .iter()
                    .for_each(|part| object.extend_from_slice(part));
            }
        }
        object.push(b'}');
        object
    }
}

impl<T: Record> CellDecoder<T> for RowDecoder<T> {
    fn decode(&mut self, cells: &[u8]) -> Result<T, String> {
        let unreadable = Cell::all(cells).find_map(|cell| match cell {
            Cell::Value(UNREADABLE, why) => Some(RowError::bad(String::from_utf8_lossy(why))),
            _ => None,
        });
        let object = self.object(cells);
        match unreadable.map_or_else(|| self.json.decode(Frame::new(&object)), Err) {
            Ok(row) => Ok(row),
            Err(RowError::Bad(why)) => Err(format!("in {}, {why}", self.label)),
            Err(RowError::Fatal(error)) => Err(format!("in {}, {error}", self.label)),
        }
    }

    fn show(&self, cells: &[u8]) -> String {
        String::from_utf8_lossy(&self.object(cells)).into_owned()
    }
}
