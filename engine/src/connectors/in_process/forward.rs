//! A sink that hands committed rows to async code.

use std::pin::Pin;
use std::time::{Duration, Instant};

use futures::SinkExt;
use penstock_core::connector::{BatchSink, Delivery, Description, Epoch, Sink, SinkContext};
use penstock_core::error::{BoxError, Error, ErrorKind, Result};
use penstock_core::record::Data;
use penstock_core::shape::{AnyMode, AnyTrigger};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::Stream;
use tokio_stream::wrappers::ReceiverStream;

use crate::io::block_while;

/// How long a query that is stopping waits for a consumer that takes nothing.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// A sink that hands committed rows to a [`futures::Sink`] or a [`Stream`]. A slow consumer slows
/// the query. If the query fails or stops in the middle of a batch, the next run sends all of that
/// batch again.
///
/// ```
/// use futures::StreamExt;
/// use penstock::connectors::{Forward, FromStream};
/// use penstock::prelude::*;
///
/// let session = Session::new()?;
/// let numbers = session.read_stream().source(FromStream::new(futures::stream::iter(1..=3))).load()?;
/// let (sink, results) = Forward::channel(16);
/// numbers.map(|n: u32| n * n).write_stream().sink(sink).trigger(Trigger::available_now()).start()?;
///
/// assert_eq!(futures::executor::block_on(results.collect::<Vec<_>>()), [1, 4, 9]);
/// # Ok::<(), penstock::Error>(())
/// ```
pub struct Forward<T>(Consumer<T>);

/// The user's sink, and the tokio runtime to poll it in.
struct Consumer<T> {
    sink: Pin<Box<dyn futures::Sink<T, Error = Error> + Send>>,
    runtime: Option<Handle>,
}

impl<T: Data> Forward<T> {
    /// Sends to `sink`, and flushes it after each batch. It is polled inside the tokio runtime that
    /// this is called in, if there is one.
    pub fn new(sink: impl futures::Sink<T, Error: Into<BoxError>> + Send + 'static) -> Self {
        let sink = sink.sink_map_err(|error| Error::wrap(ErrorKind::Io, error));
        Self(Consumer { sink: Box::pin(sink), runtime: Handle::try_current().ok() })
    }

    /// A sink, and the stream of its rows, which ends with the query. Dropping the stream fails the query.
    pub fn channel(capacity: usize) -> (Self, impl Stream<Item = T> + Send + Unpin) {
        let (sender, receiver) = mpsc::channel(capacity.clamp(1, 1 << 30));
        let sink = futures::sink::unfold(sender, async |sender: mpsc::Sender<T>, row| {
            sender
                .send(row)
                .await
                .map(|()| sender.clone())
                .map_err(|_| "the stream of its results has been dropped")
        });
        (Self::new(sink), ReceiverStream::new(receiver))
    }
}

impl<T: Data> Sink<T> for Forward<T> {
    type Modes = AnyMode;
    type Triggers = AnyTrigger;

    fn delivery(self) -> Result<Delivery<T>> {
        Ok(Delivery::batches(Description::new("forward", ""), self.0).checkpoint_optional())
    }
}

sink_of_changes!([T: Data] Forward<Change<T>>);

/// Blocks on `step`, but once the query is stopping, for no longer than [`STOP_TIMEOUT`].
fn wait(cx: &SinkContext, step: impl Future<Output = Result<()>>) -> Result<()> {
    let mut stopping_since = None;
    let done = block_while(step, || {
        let waited =
            cx.is_stopping().then(|| stopping_since.get_or_insert_with(Instant::now).elapsed());
        waited.is_none_or(|waited| waited < STOP_TIMEOUT).then_some(STOP_TIMEOUT / 10)
    });
    done.unwrap_or_else(|| {
        Err(Error::new(ErrorKind::Stopped, "the query stopped while its consumer took no rows"))
    })
}

impl<T: Data> BatchSink<T> for Consumer<T> {
    fn publish(
        &mut self,
        cx: &SinkContext,
        _: Epoch,
        rows: &mut dyn Iterator<Item = Result<T>>,
    ) -> Result<()> {
        let _runtime = self.runtime.as_ref().map(Handle::enter);
        for row in rows {
            wait(cx, self.sink.feed(row?))?;
        }
        wait(cx, self.sink.flush())
    }
}

opaque_debug!(Forward<T>);
