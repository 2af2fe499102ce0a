//! An upsert that is given deletions too, as it is in update and changes mode.

use penstock_core::change::{Change, decode_updates};
use penstock_core::connector::{BatchSink, Epoch, SinkContext};
use penstock_core::error::Result;
use penstock_core::record::{Record, Schema};

use super::encode::Typed;
use super::publisher::Publisher;
use crate::format::cells::Cells;

/// Makes the function that gives a row's key as bytes.
pub(super) fn key_of<T: Record>(
    key: &[String],
) -> impl FnMut(&T) -> Result<Result<Vec<u8>, String>> + use<T> {
    let (key, schema) = (key.to_vec(), T::schema());
    let decimals =
        Vec::from_iter(schema.columns().into_iter().filter_map(|column| {
            (*column.schema.present() == Schema::Decimal).then_some(column.name)
        }));
    let mut cells = Cells::only(&schema, Some(key.clone()));
    move |row| {
        if let Err(error) = cells.fill(row) {
            return Ok(Err(error.to_string()));
        }
        let mut bytes = Vec::new();
        for (name, text) in
            cells.names().zip(cells.texts()).filter(|(name, _)| key.iter().any(|it| it == name))
        {
            let is_fraction =
                decimals.iter().any(|it| it == name) && text.is_some_and(|it| it.contains('.'));
            bytes.push(text.is_some().into());
            let text = text.unwrap_or_default();
            // To the server, 1.50 is the same key as 1.5.
            let text =
                if is_fraction { text.trim_end_matches('0').trim_end_matches('.') } else { text };
            bytes.extend(text.len().to_le_bytes().iter().chain(text.as_bytes()));
        }
        Ok(Ok(bytes))
    }
}

pub(super) struct ChangePublisher(pub Publisher);

impl<T: Record> BatchSink<Change<T>> for ChangePublisher {
    fn keeps_marker(&self) -> bool {
        true
    }

    fn open(&mut self, cx: &SinkContext) -> Result<Option<u64>> {
        self.0.start(cx)
    }

    fn publish(
        &mut self,
        cx: &SinkContext,
        epoch: Epoch,
        changes: &mut dyn Iterator<Item = Result<Change<T>>>,
    ) -> Result<()> {
        let (mut rows, mut deleted) = (Vec::new(), Vec::new());
        for change in changes {
            let (row, is_deleted) = match change? {
                Change::Insert(row) => (row, false),
                Change::Delete(row) => (row, true),
            };
            rows.push(row);
            deleted.push(is_deleted);
        }
        self.0.publish_rows(cx, epoch, &Typed::new(rows, deleted))
    }

    fn decoder(&self) -> fn(&[u8]) -> Result<Vec<Change<T>>> {
        decode_updates
    }
}
