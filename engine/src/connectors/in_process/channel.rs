//! A bounded channel into a query, which says when each row is committed.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures::channel::oneshot;
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::Data;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::stream::{FromStream, Item};
use crate::io::block_on;

/// A sender, and the source that it feeds. A send waits while `capacity` rows are unread.
///
/// ```
/// use penstock::connectors::channel;
/// use penstock::prelude::*;
///
/// let session = Session::new()?;
/// let ((sender, source), output) = (channel::<u32>(100), MemorySink::new());
/// session.read_stream().source(source).load()?.write_stream().sink(output.clone()).start()?;
///
/// sender.blocking_send(7)?.wait()?;
/// assert_eq!(output.rows(), [7]);
/// # Ok::<(), penstock::Error>(())
/// ```
pub fn channel<T: Data>(capacity: usize) -> (Sender<T>, FromStream<T>) {
    let (sender, receiver) = mpsc::channel(capacity.clamp(1, 1 << 30));
    (Sender(sender), FromStream::of("channel", Box::pin(ReceiverStream::new(receiver))))
}

/// Sends rows to a query. See [`channel`].
pub struct Sender<T>(mpsc::Sender<Item<T>>);

impl<T> Sender<T> {
    /// Sends a row, once there is room. It fails if the query has ended.
    pub async fn send(&self, row: T) -> Result<Receipt> {
        let (committed, receipt) = oneshot::channel();
        let sent = self.0.send(Ok((row, Some(committed)))).await;
        sent.map(|()| Receipt(receipt))
            .map_err(|_| Error::new(ErrorKind::Stopped, "the channel's query has ended"))
    }

    /// [`Sender::send`], for a thread.
    pub fn blocking_send(&self, row: T) -> Result<Receipt> {
        block_on(self.send(row))
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// A future that is ready once a row is committed and its batch published. It fails if the query
/// ends first: the row may then be committed or not. Dropping it changes nothing.
#[derive(Debug)]
pub struct Receipt(oneshot::Receiver<()>);

impl Receipt {
    /// Waits, on a thread.
    pub fn wait(self) -> Result<()> {
        block_on(self)
    }
}

impl Future for Receipt {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let ended =
            |_| Error::new(ErrorKind::Stopped, "the query ended before it confirmed the row");
        Pin::new(&mut self.0).poll(cx).map_err(ended)
    }
}

opaque_debug!(Sender<T>);
