//! A format from outside the crate: a flat record as `name=value` pairs, such as `shop="north" cents=250`.

use std::sync::Arc;

use penstock::format::{Decode, Decoder, Encode, FormatContext, Frame, RowError};
use penstock::{BoxError, Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// The format. Each value is written as JSON, and must hold no space.
#[derive(Clone, Copy, Debug)]
pub struct Pairs;

impl<T: Serialize> Encode<T> for Pairs {
    fn encode(&self, row: &T, out: &mut Vec<u8>) -> Result<(), BoxError> {
        let Value::Object(fields) = serde_json::to_value(row)? else {
            return Err("the row has no named fields".into());
        };
        let pairs: Vec<_> = fields.iter().map(|(name, value)| format!("{name}={value}")).collect();
        if let Some(pair) = pairs.iter().find(|pair| pair.contains(' ')) {
            return Err(format!("{pair} holds a space").into());
        }
        out.extend(pairs.join(" ").bytes());
        Ok(())
    }
}

impl<T: DeserializeOwned> Decode<T> for Pairs {
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        let mut fields = Map::new();
        for pair in str::from_utf8(bytes)?.split(' ') {
            let (name, value) = pair.split_once('=').ok_or(format!("`{pair}` is no pair"))?;
            fields.insert(name.to_owned(), value.parse()?);
        }
        Ok(serde_json::from_value(Value::Object(fields))?)
    }

    fn decoder(self: Arc<Self>, _: &FormatContext<'_>) -> Result<impl Decoder<T> + use<T>> {
        Ok(PairsDecoder)
    }
}

/// Takes a later version, which a header or a leading `v2 ` announces, for no fault of the row.
struct PairsDecoder;

impl<T: DeserializeOwned> Decoder<T> for PairsDecoder {
    fn decode(&mut self, frame: Frame<'_>) -> Result<T, RowError> {
        if frame.header("version") == Some(b"2") || frame.bytes().starts_with(b"v2 ") {
            return Err(Error::new(ErrorKind::Query, "version 2 needs a newer program").into());
        }
        Pairs.decode(frame.bytes()).map_err(RowError::bad)
    }
}
