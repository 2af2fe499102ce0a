//! How a message names its schema.
//!
//! Either it starts with a 0 and the schema's id in four bytes, or it has a header that starts with
//! a 1 and the schema's GUID. Protobuf then adds which of the schema's messages it is.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use penstock_core::error::{BoxError, Result, refused};
use penstock_core::record::Schema;

use super::client::{SchemaId, SchemaRegistry, Stored};
use crate::format::codec::{Decode, Decoder, Encode, Encoder, Frame, RowError};
use crate::format::context::FormatContext;

/// A format whose messages name their schema in a registry. [`SchemaRegistry::format`] makes it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Registered<F> {
    registry: SchemaRegistry,
    format: Arc<F>,
    subject: Option<String>,
    uses_latest: bool,
}

impl SchemaRegistry {
    /// `format`, which is `Avro`, `Protobuf` or `Json`, in Confluent's framing. A source reads each
    /// message by the schema that it names. A sink registers its schema when the query starts.
    pub fn format<F>(&self, format: F) -> Registered<F> {
        Registered {
            registry: self.clone(),
            format: Arc::new(format),
            subject: None,
            uses_latest: false,
        }
    }
}

impl<F> Registered<F> {
    /// The subject that a sink uses, in place of `<topic>-key` or `<topic>-value`.
    pub fn subject(self, subject: impl Into<String>) -> Self {
        Self { subject: Some(subject.into()), ..self }
    }

    /// Has a sink register nothing, and write with the subject's latest version as of its first use.
    pub fn use_latest(self) -> Self {
        Self { uses_latest: true, ..self }
    }

    fn copy(&self) -> Arc<Self> {
        let Self { registry, format, subject, uses_latest } = self;
        let (registry, format, subject) = (registry.clone(), format.clone(), subject.clone());
        Arc::new(Self { registry, format, subject, uses_latest: *uses_latest })
    }
}

/// What a format does with a writer's schema, to read a `T`.
pub trait ReadsRegistered<T>: Send + Sync + 'static {
    /// The registry's name for its schemas.
    const KIND: &str;

    /// `texts` has the schema last, after those that it refers to.
    fn reader(this: &Arc<Self>, texts: &[String]) -> Result<ReadMessage<T>, String>;
}

/// Reads a message without its id. It is first given what follows the id, if that came in a header.
pub type ReadMessage<T> = Box<dyn FnMut(Option<&[u8]>, &[u8]) -> Result<T, RowError> + Send>;

/// For a format that puts nothing after the id.
pub(super) fn plain<T>(mut decoder: impl Decoder<T>) -> ReadMessage<T> {
    Box::new(move |_, bytes| decoder.decode(Frame::new(bytes)))
}

/// How a format writes a `T` under a schema.
pub trait WritesRegistered<T>: Send + Sync + 'static {
    const KIND: &str;

    /// The schema to register, or `None` to use the subject's latest.
    fn schema_text(&self) -> Result<Option<String>>;

    /// Gives an encoder, and adds to `prefix` what must stand between the id and each message.
    fn writer(
        this: &Arc<Self>,
        texts: &[String],
        prefix: &mut Vec<u8>,
    ) -> Result<Box<dyn Encoder<T>>>;
}

fn check_kind(stored: &Stored, kind: &str) -> Result<(), String> {
    if stored.kind == kind {
        Ok(())
    } else {
        Err(format!("it is {:.20}, and not {kind}", stored.kind))
    }
}

#[diagnostic::do_not_recommend]
impl<T: 'static, F: ReadsRegistered<T>> Decode<T> for Registered<F> {
    /// For many frames, a decoder is faster. Only that tells an outage from a bad row.
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        Ok(self.copy().decoder(&FormatContext::new(&Schema::Any))?.decode(Frame::new(bytes))?)
    }

    fn decoder(self: Arc<Self>, cx: &FormatContext<'_>) -> Result<impl Decoder<T> + use<T, F>> {
        self.registry.endpoint.check()?;
        Ok(FrameDecoder::<T, F> {
            header: if cx.is_key() { "__key_schema_id" } else { "__value_schema_id" },
            is_stopping: cx.stopping(),
            readers: HashMap::new(),
            of: self,
        })
    }
}

struct FrameDecoder<T, F> {
    of: Arc<Registered<F>>,
    /// The name of the header that may have the id.
    header: &'static str,
    is_stopping: Arc<dyn Fn() -> bool + Send + Sync>,
    /// For each schema that it has met, a reader or why there can be none.
    readers: HashMap<SchemaId, Result<ReadMessage<T>, String>>,
}

/// The id that `bytes` start with, and what follows it.
fn split_id(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes.split_first()? {
        (0, rest) => rest
            .split_first_chunk()
            .map(|(id, rest)| (SchemaId::Number(u32::from_be_bytes(*id)), rest)),
        (1, rest) => rest
            .split_first_chunk()
            .map(|(id, rest)| (SchemaId::Guid(uuid::Uuid::from_bytes(*id)), rest)),
        _ => None,
    }
}

impl<T: 'static, F: ReadsRegistered<T>> Decoder<T> for FrameDecoder<T, F> {
    fn decode(&mut self, frame: Frame<'_>) -> Result<T, RowError> {
        let header = frame.header(self.header);
        let (id, rest) = split_id(header.unwrap_or(frame.bytes())).ok_or_else(|| {
            RowError::bad("it does not name a schema, as a schema registry's serializers do")
        })?;
        let reader = match self.readers.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let stored = self.of.registry.schema(id, &*self.is_stopping)?;
                new.insert(
                    check_kind(&stored, F::KIND)
                        .and_then(|()| F::reader(&self.of.format, &stored.texts)),
                )
            }
        };
        let reader =
            reader.as_mut().map_err(|why| RowError::bad(format_args!("its schema {id}: {why}")))?;
        match header {
            Some(_) => reader(Some(rest), frame.bytes()),
            None => reader(None, rest),
        }
    }
}

#[diagnostic::do_not_recommend]
impl<T: 'static, F: WritesRegistered<T>> Encode<T> for Registered<F> {
    /// It needs a [subject](Registered::subject). For many rows, an encoder is faster.
    fn encode(&self, row: &T, out: &mut Vec<u8>) -> Result<(), BoxError> {
        Ok(self.copy().encoder(&FormatContext::new(&Schema::Any))?.encode(row, out)?)
    }

    fn encoder(self: Arc<Self>, cx: &FormatContext<'_>) -> Result<impl Encoder<T> + use<T, F>> {
        let part = if cx.is_key() { "key" } else { "value" };
        let subject = self.subject.clone().or_else(|| Some(format!("{}-{part}", cx.topic()?)));
        let subject =
            subject.ok_or_else(|| refused("without a topic, the format needs a `subject`"))?;
        let text = if self.uses_latest { None } else { self.format.schema_text()? };
        let (id, stored) = self.registry.for_writing(&subject, F::KIND, text, &*cx.stopping())?;
        let mut prefix = [&[0], &id.to_be_bytes()[..]].concat();
        let inner = check_kind(&stored, F::KIND).map_err(refused);
        let inner = inner.and_then(|()| F::writer(&self.format, &stored.texts, &mut prefix));
        let inner =
            inner.map_err(|error| error.context(format_args!("the schema of `{subject}`")))?;
        Ok(FrameEncoder { prefix, inner })
    }
}

struct FrameEncoder<T> {
    prefix: Vec<u8>,
    inner: Box<dyn Encoder<T>>,
}

impl<T: 'static> Encoder<T> for FrameEncoder<T> {
    fn encode(&mut self, row: &T, out: &mut Vec<u8>) -> Result<(), RowError> {
        out.extend_from_slice(&self.prefix);
        self.inner.encode(row, out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::fuzz;

    #[test]
    fn fuzz_schema_ids() {
        fuzz(&["\0\0\0\0\x07{}", "\x010123456789abcdef\0"], |bytes| {
            let Some((id, rest)) = split_id(bytes) else { return false };
            let written = match id {
                SchemaId::Number(id) => [&[0], &id.to_be_bytes()[..], rest].concat(),
                SchemaId::Guid(id) => [&[1], &id.as_bytes()[..], rest].concat(),
            };
            assert_eq!(written, bytes);
            true
        });
    }
}
