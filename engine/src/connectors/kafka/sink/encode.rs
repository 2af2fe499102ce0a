//! From a row to the record that is sent for it.
//!
//! A user chooses a [`RecordFormat`], which all threads share. Each thread that encodes rows makes a
//! [`RecordEncoder`] from it, since a format's encoder may keep state.

use std::collections::HashMap;
use std::sync::Arc;

use penstock_core::change::Change;
use penstock_core::error::{BoxError, Error, ErrorKind, Result, refused};
use penstock_core::record::{Schema, Text};

use super::targets::Targets;
use crate::connectors::kafka::message::{Header, INITIAL_CAPACITY, Outgoing};
use crate::format::{Encode, Encoder, FormatContext, RowError};

/// Sets some parts of a row's record.
type PartEncoder<T> = Box<dyn FnMut(&T, &mut Outgoing) -> Result<(), RowError> + Send>;

/// How some parts of a record are made: its key, its value, or all of it.
pub(super) struct PartFormat<T>(Box<MakeEncoder<T>>);

type MakeEncoder<T> = dyn Fn(&FormatContext<'_>) -> Result<PartEncoder<T>> + Send + Sync;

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
        Self(Box::new(move |cx| {
            let mut encoder = format.clone().encoder(cx)?;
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
        Self(Box::new(move |cx| {
            let mut encoder = format.clone().encoder(cx)?;
            let key = key.clone();
            Ok(Box::new(move |row, record| {
                record.key = Some(encode_part(&mut encoder, &key(row), &mut record.headers)?);
                Ok(())
            }))
        }))
    }

    /// The same for a change. A deletion's record has no value.
    fn of_changes(self) -> PartFormat<Change<T>> {
        PartFormat(Box::new(move |cx| {
            let mut encode = self.0(cx)?;
            Ok(Box::new(move |change, record| {
                encode(change.row(), record)?;
                record.value.take_if(|_| matches!(change, Change::Delete(_)));
                Ok(())
            }))
        }))
    }

    fn stateless(
        set: impl Fn(&T, &mut Outgoing) -> Result<(), RowError> + Send + Sync + 'static,
    ) -> Self {
        let set = Arc::new(set);
        Self(Box::new(move |_| {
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

/// Gives a row's topic.
pub(super) type TopicOf<T> = Box<dyn Fn(&T) -> Text + Send + Sync>;

pub(super) struct RecordFormat<T> {
    /// Makes the value, or the whole record.
    pub value: PartFormat<T>,
    /// Replaces any key that `value` has set.
    pub key: Option<PartFormat<T>>,
    /// Replaces any topic that `value` has set.
    pub topic: Option<TopicOf<T>>,
}

impl<T: 'static> RecordFormat<T> {
    pub fn of_changes(self) -> RecordFormat<Change<T>> {
        let of_row =
            |topic: TopicOf<T>| -> TopicOf<Change<T>> { Box::new(move |it| topic(it.row())) };
        let (value, key) = (self.value.of_changes(), self.key.map(PartFormat::of_changes));
        RecordFormat { value, key, topic: self.topic.map(of_row) }
    }
}

/// A format may encode for each topic in another way, as under a schema registry's subjects.
struct TopicEncoder<T> {
    value: PartEncoder<T>,
    key: Option<PartEncoder<T>>,
}

impl<T> TopicEncoder<T> {
    fn new(format: &RecordFormat<T>, targets: &Targets, topic: &str) -> Result<Self> {
        let cx = FormatContext::new(&Schema::Any).stopped_by(targets.stopping());
        let key = format.key.as_ref().map(|key| key.0(&cx.clone().of_keys(topic))).transpose()?;
        Ok(Self { value: format.value.0(&cx.of_values(topic))?, key })
    }
}

pub(super) struct RecordEncoder<T> {
    format: Arc<RecordFormat<T>>,
    targets: Arc<Targets>,
    /// For the sink's own topic. There is none if a function gives each row's.
    own: Option<TopicEncoder<T>>,
    /// For the other topics that rows have named, all of which have been checked.
    others: HashMap<Text, TopicEncoder<T>>,
}

impl<T> RecordEncoder<T> {
    pub fn new(format: &Arc<RecordFormat<T>>, targets: &Arc<Targets>) -> Result<Self> {
        let own =
            format.topic.is_none().then(|| TopicEncoder::new(format, targets, &targets.topic));
        let (format, targets) = (format.clone(), targets.clone());
        Ok(Self { format, targets, own: own.transpose()?, others: HashMap::new() })
    }

    fn encoder_for(&mut self, topic: &Text) -> Result<&mut TopicEncoder<T>, RowError> {
        if !self.others.contains_key(topic) {
            self.targets.check_other(topic)?;
            let encoder = TopicEncoder::new(&self.format, &self.targets, topic)?;
            self.others.insert(topic.clone(), encoder);
        }
        Ok(self.others.get_mut(topic).expect("it has just been added"))
    }

    fn fill(&mut self, row: &T, record: &mut Outgoing) -> Result<(), RowError> {
        let topic = self.format.topic.as_ref().map(|topic| topic(row));
        let encoder = match &topic {
            Some(topic) => self.encoder_for(topic)?,
            None => self.own.as_mut().expect("rows without a topic go to the sink's"),
        };
        (encoder.value)(row, record)?;
        encoder.key.as_mut().map_or(Ok(()), |key| key(row, record))?;
        if topic.is_some() {
            record.topic = topic;
        } else if let Some(topic) = &record.topic {
            self.encoder_for(topic)?;
        }
        check_time_and_partition(record)
    }

    pub fn encode(&mut self, row: &T) -> Result<Outgoing, RowError> {
        let mut record = Outgoing::tombstone();
        match self.fill(row, &mut record) {
            Ok(()) => Ok(record),
            Err(RowError::Bad(reason)) => {
                Err(RowError::Bad(format!("cannot encode a row: {reason}")))
            }
            Err(RowError::Fatal(error)) => Err(error.context("cannot encode a row").into()),
        }
    }
}

impl<T: Clone> RecordEncoder<Change<T>> {
    /// What a compacted topic keeps one record for, or why the row is a bad one.
    pub fn identity(&mut self, row: &T) -> Result<Result<Vec<u8>, String>> {
        let Outgoing { topic, partition, key, .. } = match self.encode(&Change::Insert(row.clone()))
        {
            Ok(record) => record,
            Err(RowError::Bad(reason)) => return Ok(Err(reason)),
            Err(RowError::Fatal(error)) => return Err(error),
        };
        let no_key =
            "a row has no key, so no tombstone could take it back: call `key(..)` on the sink";
        let key = key.ok_or_else(|| refused(no_key))?;
        let place =
            format!("{} {} ", topic.as_deref().unwrap_or_default(), partition.unwrap_or(-1));
        Ok(Ok([place.as_bytes(), &key].concat()))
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
