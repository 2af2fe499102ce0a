//! What a sink declares of itself: the queries that it fits, and the way in which rows reach it.

use std::marker::PhantomData;
use std::sync::Arc;

use super::erased::{
    ChangeRows, Immediate, MakeChunkCheck, MakeSinkKey, Refill, SinkKey, erase_batches,
    erase_check, erase_staged,
};
use super::{AnyDelivery, BatchSink, Description, ImmediateSink, StagedSink};
use crate::change::Change;
use crate::codec::{Key, KeyWriter};
use crate::error::Result;
use crate::record::Data;
use crate::rules::{SinkModes, SinkTriggers};

/// Where a query's rows go.
///
/// ```
/// use penstock::connector::{
///     AnyTrigger, AppendOnly, BatchSink, Delivery, Description, Epoch, Sink, SinkContext,
/// };
/// use penstock::prelude::*;
///
/// struct Lines(std::sync::mpsc::Sender<String>);
///
/// impl Sink<u64> for Lines {
///     type Modes = AppendOnly;
///     type Triggers = AnyTrigger;
///
///     fn delivery(self) -> penstock::Result<Delivery<u64>> {
///         Ok(Delivery::batches(Description::new("lines", ""), self).checkpoint_optional())
///     }
/// }
///
/// impl BatchSink<u64> for Lines {
///     fn publish(
///         &mut self,
///         _: &SinkContext,
///         epoch: Epoch,
///         rows: &mut dyn Iterator<Item = penstock::Result<u64>>,
///     ) -> penstock::Result<()> {
///         for row in rows {
///             let _ = self.0.send(format!("batch {}: {}", epoch.batch_id, row?));
///         }
///         Ok(())
///     }
/// }
///
/// let (session, input) = (Session::new()?, MemoryStream::new());
/// let (send, lines) = std::sync::mpsc::channel();
/// input.add([7_u64]);
/// let writer = session.read_stream().source(input).load()?.write_stream().sink(Lines(send));
/// writer.start()?.process_all_available()?;
/// assert_eq!(lines.try_recv()?, "batch 0: 7");
/// # Ok::<(), BoxError>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a sink for `{T}` rows",
    note = "file and console sinks need `#[derive(Record)]` on the row type, and a `View` needs `mode Changes`"
)]
pub trait Sink<T>: Send + 'static {
    /// The output modes that it takes: `AppendOnly`, `AppendOrUpdate` or `AnyMode`.
    type Modes: SinkModes;
    /// The triggers that it runs under: `MicroBatchOnly` or `AnyTrigger`.
    type Triggers: SinkTriggers;

    /// How rows reach it.
    fn delivery(self) -> Result<Delivery<T>>;

    /// For a sink that can delete by key, and so is told of rows that leave in update mode too.
    #[doc(hidden)]
    fn by_key(&self) -> Option<ErasedChanges> {
        None
    }
}

/// Where the rows of a query in changes mode go. Each commit's changes are netted, and a sink that is
/// handed batches gets the deletions first.
///
/// ```
/// use penstock::connector::{AnyTrigger, ChangeSink, Delivery, Sink};
/// use penstock::prelude::*;
///
/// /// Keeps the changes of a table whose key is the first column.
/// struct ByName(MemorySink<Change<(String, i64)>>);
///
/// impl ChangeSink<(String, i64)> for ByName {
///     type Triggers = AnyTrigger;
///
///     fn change_delivery(self) -> penstock::Result<Delivery<Change<(String, i64)>>> {
///         Ok(self.0.delivery()?.keyed_by(|(name, _)| name.clone()))
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot take back a `{T}` row",
    label = "changes mode also deletes rows",
    note = "use `View`, `Files`, `Console`, a Kafka sink with a key, or `upsert` for Postgres",
    note = "a `MemorySink`, `foreach`, `foreach_batch` and `Forward` take rows of `Change<..>`"
)]
pub trait ChangeSink<T>: Send + 'static {
    /// The triggers that it runs under: `MicroBatchOnly` or `AnyTrigger`.
    type Triggers: SinkTriggers;

    /// How changes reach it.
    fn change_delivery(self) -> Result<Delivery<Change<T>>>;
}

/// One of the three ways in which rows reach a sink, which decides the end-to-end guarantee.
pub struct Delivery<T> {
    description: Description,
    erased: AnyDelivery,
    needs_checkpoint: bool,
    in_order: bool,
    check: Option<MakeChunkCheck>,
    key: Option<MakeSinkKey>,
    refill: Option<Refill>,
    rows: PhantomData<fn(T)>,
}

opaque_debug!(Delivery<T>);

impl<T: Data> Delivery<T> {
    /// The sink stages rows durably and out of sight, and shows them after the commit: exactly once.
    pub fn staged(description: Description, sink: impl StagedSink<T>) -> Self {
        Self::new(description, AnyDelivery::Staged(erase_staged(Arc::new(sink))))
    }

    /// The checkpoint stages the rows, and the sink is handed each epoch's after the commit.
    /// That is exactly once if the sink keeps a marker.
    pub fn batches(description: Description, sink: impl BatchSink<T>) -> Self {
        Self::new(description, erase_batches(Box::new(sink)))
    }

    /// The sink gets rows as they come, before any commit: at least once, at the lowest latency.
    pub fn immediate(description: Description, sink: impl ImmediateSink<T>) -> Self {
        Self::new(description, AnyDelivery::Immediate(erase_staged(Arc::new(Immediate(sink)))))
    }

    fn new(description: Description, erased: AnyDelivery) -> Self {
        Self {
            description,
            erased,
            needs_checkpoint: true,
            in_order: false,
            check: None,
            key: None,
            refill: None,
            rows: PhantomData,
        }
    }

    /// Lets a query start without a checkpoint location. It then gets a temporary one.
    #[must_use]
    pub fn checkpoint_optional(self) -> Self {
        Self { needs_checkpoint: false, ..self }
    }

    /// Has one worker at a time read each source partition, so that one writer gets its rows, in
    /// source order. It is for an immediate sink where a key's last row wins. A sink that is handed
    /// batches gets source order without it.
    #[must_use]
    pub fn in_source_order(self) -> Self {
        Self { in_order: true, ..self }
    }

    /// Checks each row before the commit. It is for a sink that is handed batches, where a row that
    /// it cannot write would already be committed, and would fail every run.
    ///
    /// Each worker calls `make_check` once in a run, with its first rows. The check gives what is
    /// wrong with a row, which then goes to the query's bad-row policy, or `None`. An error fails
    /// the query.
    #[must_use]
    pub fn check_rows<C>(self, make_check: impl Fn() -> Result<C> + Send + Sync + 'static) -> Self
    where
        C: FnMut(&T) -> Result<Option<String>> + Send + 'static,
    {
        Self { check: Some(Arc::new(move || make_check().map(erase_check))), ..self }
    }
}

impl<T: Data> Delivery<Change<T>> {
    /// Says that the sink holds one row for each key. An insertion then replaces the key's row, a
    /// deletion comes only when a key has no row left, and two rows with one key fail the query.
    #[must_use]
    pub fn keyed_by<K: Key>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        let key = Arc::new(key);
        self.keyed_by_bytes(move || {
            let key = key.clone();
            Ok(move |row: &T| KeyWriter::bytes_of(&key(row)).map(Ok))
        })
    }

    /// The same. Each worker calls `make_key` once, and the inner error makes a row a bad one.
    #[doc(hidden)]
    #[must_use]
    pub fn keyed_by_bytes<F>(self, make_key: impl Fn() -> Result<F> + Send + Sync + 'static) -> Self
    where
        F: FnMut(&T) -> Result<Result<Vec<u8>, String>> + 'static,
    {
        let make_key = move || -> Result<SinkKey> {
            let mut key = make_key()?;
            Ok(Box::new(move |row| key(row.downcast_ref().expect("a sink has one row type"))))
        };
        Self { key: Some(Arc::new(make_key)), ..self }
    }

    /// Has each run begin by giving `fill` every row of the result.
    #[doc(hidden)]
    #[must_use]
    pub fn refilled(self, fill: impl Fn(Vec<T>) + Send + Sync + 'static) -> Self {
        let refill: Refill = Arc::new(move |rows| {
            rows.into_iter().map(|row| row.row()).collect::<Result<_>>().map(&fill)
        });
        Self { refill: Some(refill), ..self }
    }
}

/// A delivery of changes without its row type.
pub struct ErasedChanges {
    pub(crate) delivery: Result<ErasedDelivery>,
    pub(crate) rows: ChangeRows,
}

impl<T: Data> From<Result<Delivery<Change<T>>>> for ErasedChanges {
    fn from(delivery: Result<Delivery<Change<T>>>) -> Self {
        let parts = delivery.as_ref().map(|it| (it.key.clone(), it.refill.clone()));
        let (key, refill) = parts.unwrap_or_default();
        Self { delivery: delivery.map(erase), rows: ChangeRows::of::<T>(key, refill) }
    }
}

/// A [`Delivery`] without its row type.
pub struct ErasedDelivery {
    /// What the sink is.
    pub description: Description,
    /// The sink.
    pub sink: AnyDelivery,
    /// See [`Delivery::checkpoint_optional`].
    pub needs_checkpoint: bool,
    /// See [`Delivery::in_source_order`].
    pub in_order: bool,
    /// See [`Delivery::check_rows`].
    pub check: Option<MakeChunkCheck>,
}

/// An [`ErasedDelivery`].
pub fn erase<T>(delivery: Delivery<T>) -> ErasedDelivery {
    let Delivery { description, erased: sink, needs_checkpoint, in_order, check, .. } = delivery;
    ErasedDelivery { description, sink, needs_checkpoint, in_order, check }
}
