//! Any `futures::Stream` as a source. It is polled only when the query can take a batch, so a slow
//! query slows it.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures::channel::oneshot;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use penstock_core::connector::{Description, Simple, SimpleSource, SourceContext};
use penstock_core::error::{BoxError, Error, ErrorKind, Result};
use penstock_core::record::Data;
use tokio::runtime::Handle;

/// The most rows that one batch takes.
const BATCH_ROWS: usize = 64 * 1024;

/// A row, and the sender of its receipt if it has one.
pub(in crate::connectors) type Item<T> = Result<(T, Option<oneshot::Sender<()>>)>;
pub(in crate::connectors) type Items<T> = Pin<Box<dyn Stream<Item = Item<T>> + Send>>;

/// Polls a stream for one run.
pub(in crate::connectors) struct Polled<T> {
    /// `None` once the stream has ended.
    items: Option<Items<T>>,
    /// Wakes the query when the stream has more.
    waker: Waker,
    /// The tokio runtime to poll it in.
    runtime: Option<Handle>,
    /// The rows taken since the last batch.
    taken: Vec<T>,
    /// How many rows all runs have taken together. It is the source's offset.
    count: u64,
    /// Whether the last poll stopped before the stream was pending.
    may_have_more: bool,
    /// The receipts to send, each with the offset whose commit covers its row.
    receipts: VecDeque<(u64, oneshot::Sender<()>)>,
}

impl<T> Polled<T> {
    pub fn new(items: Items<T>, runtime: Option<Handle>, cx: &SourceContext) -> Result<Self> {
        let (count, waker) =
            (cx.start::<Option<u64>>()?.flatten().unwrap_or(0), cx.waker().clone());
        Ok(Self {
            items: Some(items),
            waker,
            runtime,
            taken: Vec::new(),
            count,
            may_have_more: false,
            receipts: VecDeque::new(),
        })
    }
}

impl<T: Data> SimpleSource for Polled<T> {
    type Row = T;
    type Offset = u64;

    fn latest_offset(&mut self) -> Result<Option<u64>> {
        let _runtime = self.runtime.as_ref().map(Handle::enter);
        self.may_have_more = true;
        while let Some(items) = self.items.as_mut().filter(|_| self.taken.len() < BATCH_ROWS) {
            match items.poll_next_unpin(&mut Context::from_waker(&self.waker)) {
                Poll::Pending => {
                    self.may_have_more = false;
                    break;
                }
                Poll::Ready(None) => self.items = None,
                // The rows before an error are committed before it fails the query.
                Poll::Ready(Some(Err(error))) if !self.taken.is_empty() => {
                    self.items = Some(Box::pin(futures::stream::iter([Err(error)])));
                    break;
                }
                Poll::Ready(Some(item)) => {
                    let (row, receipt) = item?;
                    self.taken.push(row);
                    self.count += 1;
                    self.receipts.extend(receipt.map(|receipt| (self.count, receipt)));
                }
            }
        }
        Ok(Some(self.count).filter(|count| *count > 0))
    }

    fn has_more(&self) -> bool {
        self.may_have_more && self.items.is_some()
    }

    fn get_batch(&mut self, _: Option<&u64>, _: &u64) -> Result<Vec<T>> {
        Ok(std::mem::take(&mut self.taken))
    }

    fn commit(&mut self, end: &u64) -> Result<()> {
        while let Some((_, receipt)) = self.receipts.pop_front_if(|(row, _)| *row <= *end) {
            let _ = receipt.send(());
        }
        Ok(())
    }

    fn poll_after(&self) -> Option<Duration> {
        None
    }
}

/// Any [`Stream`] as a source, for one run of one query.
///
/// It cannot be read again, so the rows of a batch that does not commit are lost; a
/// [`channel`](fn@super::channel) says which rows did. It is polled inside the tokio runtime that it
/// was made in, if there is one.
///
/// `available_now`, `once`, `drain` and `collect` read it until it ends or is first pending. With an
/// endless stream that is always ready they do not finish, and `once` and `collect` fill the memory:
/// cut such a stream with `take`.
pub struct FromStream<T>(Simple<Polled<T>>);

impl<T: Data> FromStream<T> {
    /// The source of the stream's items.
    pub fn new(rows: impl Stream<Item = T> + Send + 'static) -> Self {
        Self::of("stream", Box::pin(rows.map(|row| Ok((row, None)))))
    }

    /// The source of a stream of results. An error fails the query, after the rows before it have
    /// been committed, unless the trigger is `once`.
    pub fn results<E: Into<BoxError>>(
        rows: impl Stream<Item = Result<T, E>> + Send + 'static,
    ) -> Self {
        let item = |row: Result<T, E>| {
            row.map(|row| (row, None)).map_err(|error| Error::wrap(ErrorKind::Io, error))
        };
        Self::of("stream", Box::pin(rows.map(item)))
    }

    pub(super) fn of(kind: &str, items: Items<T>) -> Self {
        let (items, runtime) = (Mutex::new(Some(items)), Handle::try_current().ok());
        Self(Simple::new(Description::new(kind, "").unreplayable(), move |cx| {
            let taken = || {
                Error::new(
                    ErrorKind::Query,
                    "a stream or channel can be read by one run only: make a new one",
                )
            };
            Polled::new(items.lock().take().ok_or_else(taken)?, runtime.clone(), cx)
        }))
    }
}

delegate_source!([T: Data] FromStream<T>, T, 0);
opaque_debug!(FromStream<T>);
