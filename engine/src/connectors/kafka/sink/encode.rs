//! From a row to the record that is sent for it.

use penstock_core::error::{BoxError, Context, Error, ErrorKind, Result};
use penstock_core::record::Data;

use crate::connectors::kafka::message::Outgoing;

type MakeRecord<T> = Box<dyn Fn(&T) -> Result<Outgoing, BoxError> + Send + Sync>;
type MakeKey<T> = Box<dyn Fn(&T) -> Vec<u8> + Send + Sync>;

pub(super) struct RowEncoder<T> {
    pub record: MakeRecord<T>,
    /// Replaces any key that `record` has set.
    pub key: Option<MakeKey<T>>,
}

impl<T: Data> Default for RowEncoder<T> {
    fn default() -> Self {
        Self { record: Box::new(|row| Ok(Outgoing::json(row)?)), key: None }
    }
}

impl<T> RowEncoder<T> {
    pub fn encode(&self, row: &T) -> Result<Outgoing> {
        let record = (self.record)(row).map_err(|error| Error::wrap(ErrorKind::User, error));
        let record = record.context(|| "cannot encode a row")?;
        Ok(match &self.key {
            Some(key) => record.key(key(row)),
            None => record,
        })
    }
}
