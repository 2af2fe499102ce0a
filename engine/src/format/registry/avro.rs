//! Avro is read by its writer's schema, and written by the registered one.

use std::sync::Arc;

use penstock_core::error::{Result, refused};
use penstock_core::record::Record;

use super::framing::{ReadMessage, ReadsRegistered, WritesRegistered, plain};
use crate::format::avro::{Avro, AvroEncoder, AvroSchema, Resolved, put_bytes};
use crate::format::codec::{Decoder, Encoder, Frame, RowError};

fn parse(texts: &[String]) -> Result<AvroSchema, String> {
    AvroSchema::parse(texts.iter().map(String::as_str))
}

/// Confluent writes a value of the schema `"bytes"` as it is, without its length.
struct BareBytes<C>(C);

impl<T> Decoder<T> for BareBytes<Resolved>
where
    Resolved: Decoder<T>,
{
    fn decode(&mut self, frame: Frame<'_>) -> Result<T, RowError> {
        let mut bytes = Vec::new();
        put_bytes(&mut bytes, frame.bytes());
        Decoder::decode(&mut self.0, Frame::new(&bytes))
    }
}

impl<T: Record> Encoder<T> for BareBytes<AvroEncoder> {
    fn encode(&mut self, row: &T, out: &mut Vec<u8>) -> Result<(), RowError> {
        let start = out.len();
        self.0.encode(row, out)?;
        let more = out[start..].iter().take_while(|byte| **byte >= 0x80).count();
        out.drain(start..=start + more);
        Ok(())
    }
}

impl<T: Record> ReadsRegistered<T> for Avro {
    const KIND: &str = "AVRO";

    fn reader(_: &Arc<Self>, texts: &[String]) -> Result<ReadMessage<T>, String> {
        let schema = Arc::new(parse(texts)?);
        let resolved = Resolved::new(schema.clone(), &T::schema())?;
        Ok(if schema.is_bytes() { plain(BareBytes(resolved)) } else { plain(resolved) })
    }
}

impl<T: Record> WritesRegistered<T> for Avro {
    const KIND: &str = "AVRO";

    fn schema_text(&self) -> Result<Option<String>> {
        self.schema_of::<T>().map(Some)
    }

    fn writer(_: &Arc<Self>, texts: &[String], _: &mut Vec<u8>) -> Result<Box<dyn Encoder<T>>> {
        let schema = parse(texts).map_err(refused)?;
        let (is_bytes, encoder) = (schema.is_bytes(), AvroEncoder::new(schema, &T::schema()));
        Ok(if is_bytes { Box::new(BareBytes(encoder)) } else { Box::new(encoder) })
    }
}
