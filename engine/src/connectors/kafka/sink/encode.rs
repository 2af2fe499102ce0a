//! From a row to the record that is sent for it.
//!
//! A user chooses a [`RecordFormat`], which all threads share. Each thread that encodes rows makes a
//! [`RecordEncoder`] from it, since a format's encoder may keep state.

use std::sync::Arc;

use penstock_core::error::{BoxError, Error, ErrorKind, Result};
use penstock_core::record::Schema;

use crate::connectors::kafka::message::{Header, INITIAL_CAPACITY, Outgoing};
use crate::format::{Encode, Encoder, FormatContext, RowError};

/// Sets some parts of a row's record.
type PartEncoder<T> = Box<dyn FnMut(&T, &mut Outgoing) -> Result<(), RowError> + Send>;

/// How some parts of a record are made: its key, its value, or all of it.
pub(super) struct PartFormat<T>(Box<dyn Fn() -> Result<PartEncoder<T>> + Send + Sync>);

impl<T: 'static> PartFormat<T> {
    /// The whole record, from the user's function.
    pub fn record(make: impl Fn(&T) -> Result<Outgoing, BoxError> + Send + Sync + 'static) -> Self {
        Self::stateless(move |row, record| {
            *record =
                make(row).map_err(|error| RowError::bad(Error::wrap(ErrorKind::User, error)))?;
            Ok(())
        })
    }

    /// The key's bytes, from the user's function.
    pub fn key_bytes(key: impl Fn(&T) -> Vec<u8> + Send + Sync + 'static) -> Self {
        Self::stateless(move |row, record| {
            record.key = Some(key(row));
            Ok(())
        })
    }

    /// The value: the row in `format`.
    pub fn value(format: impl Encode<T>) -> Self {
        let format = Arc::new(format);
        Self(Box::new(move || {
            let mut encoder = format.clone().encoder(&FormatContext::new(&Schema::Any))?;
            Ok(Box::new(move |row, record| {
                record.value = Some(encode_part(&mut encoder, row, &mut record.headers)?);
                Ok(())
            }))
        }))
    }

    /// The key: what `key` gives for the row, in `format`.
    pub fn key<K: 'static>(
        format: impl Encode<K>,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Self {
        let (format, key) = (Arc::new(format), Arc::new(key));
        Self(Box::new(move || {
            let mut encoder = format.clone().encoder(&FormatContext::new(&Schema::Any))?;
            let key = key.clone();
            Ok(Box::new(move |row, record| {
                record.key = Some(encode_part(&mut encoder, &key(row), &mut record.headers)?);
                Ok(())
            }))
        }))
    }

    fn stateless(
        set: impl Fn(&T, &mut Outgoing) -> Result<(), RowError> + Send + Sync + 'static,
    ) -> Self {
        let set = Arc::new(set);
        Self(Box::new(move || {
            let set = set.clone();
            Ok(Box::new(move |row, record| set(row, record)))
        }))
    }
}

/// Gives the bytes of a key or a value, and adds its encoder's headers to `headers`.
fn encode_part<P>(
    encoder: &mut impl Encoder<P>,
    part: &P,
    headers: &mut Vec<Header>,
) -> Result<Vec<u8>, RowError> {
    let mut bytes = Vec::with_capacity(INITIAL_CAPACITY);
    encoder.encode(part, &mut bytes)?;
    headers.extend(encoder.headers().iter().map(|(name, value)| Header::new(name, &**value)));
    Ok(bytes)
}

pub(super) struct RecordFormat<T> {
    /// Makes the value, or the whole record.
    pub value: PartFormat<T>,
    /// Replaces any key that `value` has set.
    pub key: Option<PartFormat<T>>,
}

impl<T> RecordFormat<T> {
    pub fn encoder(&self) -> Result<RecordEncoder<T>> {
        let key = self.key.as_ref().map(|key| key.0()).transpose()?;
        Ok(RecordEncoder { value: self.value.0()?, key })
    }
}

pub(super) struct RecordEncoder<T> {
    value: PartEncoder<T>,
    key: Option<PartEncoder<T>>,
}

impl<T> RecordEncoder<T> {
    pub fn encode(&mut self, row: &T) -> Result<Outgoing, RowError> {
        let mut record = Outgoing::tombstone();
        let encoded = (self.value)(row, &mut record)
            .and_then(|()| self.key.as_mut().map_or(Ok(()), |key| key(row, &mut record)))
            .and_then(|()| check_time_and_partition(&record));
        match encoded {
            Ok(()) => Ok(record),
            Err(RowError::Bad(reason)) => {
                Err(RowError::Bad(format!("cannot encode a row: {reason}")))
            }
            Err(RowError::Fatal(error)) => Err(error.context("cannot encode a row").into()),
        }
    }
}

/// Refuses the values that librdkafka would silently take to mean "now" and "any partition".
fn check_time_and_partition(record: &Outgoing) -> Result<(), RowError> {
    if let Some(time) = record.timestamp.filter(|time| time.as_millis() <= 0) {
        let reason = format!("a record's time must be after the start of 1970, not {time}");
        return Err(RowError::Bad(reason));
    }
    match record.partition {
        Some(partition @ ..0) => Err(RowError::Bad(format!("there is no partition {partition}"))),
        _ => Ok(()),
    }
}
