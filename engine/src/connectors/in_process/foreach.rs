//! Sinks that call your own code, and the sink that does nothing.

use std::sync::Arc;

use penstock_core::change::Change;
use penstock_core::connector::{
    BatchSink, ChangeSink, Delivery, Description, Epoch, ImmediateSink, Sink, SinkContext, Writer,
};
use penstock_core::error::{BoxError, Error, ErrorKind, Result};
use penstock_core::record::Data;
use penstock_core::shape::{AnyMode, AnyTrigger, MicroBatchOnly};

fn user_error(error: BoxError) -> Error {
    Error::wrap(ErrorKind::User, error)
}

/// Takes rows one by one, as Spark's `ForeachWriter` does. Each worker clones it for each epoch in
/// which it has rows.
pub trait ForeachWriter<T>: Clone + Send + Sync + 'static {
    /// Runs before the first row. With `false`, this worker's rows of the epoch are dropped.
    fn open(&mut self, worker: usize, batch_id: u64) -> Result<bool, BoxError> {
        let _ = (worker, batch_id);
        Ok(true)
    }

    /// Takes a row.
    fn process(&mut self, row: T) -> Result<(), BoxError>;

    /// Runs last, if `open` succeeded: before the commit, or with `failed` when the epoch is given up.
    fn close(&mut self, failed: bool) -> Result<(), BoxError> {
        let _ = failed;
        Ok(())
    }
}

/// A sink that is given each row as it comes, at least once. See [`foreach`].
#[derive(Clone, Debug)]
pub struct Foreach<W>(W);

impl<W> Foreach<W> {
    /// The sink of a [`ForeachWriter`].
    pub fn new(writer: W) -> Self {
        Self(writer)
    }
}

/// A sink that calls `each` with every row as it comes, on the workers' threads. After a failure,
/// the rows since the last commit come again. In changes mode it is called after the commit, on one
/// thread, with the deletions first.
///
/// ```
/// use penstock::prelude::*;
///
/// let (session, input) = (Session::new()?, MemoryStream::new());
/// input.add([1, 2, 3]);
/// let numbers = session.read_stream().source(input).load::<i64>()?;
/// let (send, receive) = std::sync::mpsc::channel();
/// let sink = foreach(move |n: i64| Ok(send.send(n)?));
/// numbers.write_stream().sink(sink).start()?.process_all_available()?;
/// assert_eq!(receive.try_iter().sum::<i64>(), 6);
/// # Ok::<(), BoxError>(())
/// ```
pub fn foreach<T: Data>(
    each: impl Fn(T) -> Result<(), BoxError> + Send + Sync + 'static,
) -> Foreach<impl ForeachWriter<T>> {
    struct Each<F>(Arc<F>);
    impl<F> Clone for Each<F> {
        fn clone(&self) -> Self {
            Self(self.0.clone())
        }
    }
    impl<T, F: Fn(T) -> Result<(), BoxError> + Send + Sync + 'static> ForeachWriter<T> for Each<F> {
        fn process(&mut self, row: T) -> Result<(), BoxError> {
            (self.0)(row)
        }
    }
    Foreach(Each(Arc::new(each)))
}

impl<T: Data, W: ForeachWriter<T>> Sink<T> for Foreach<W> {
    type Modes = AnyMode;
    type Triggers = AnyTrigger;

    fn delivery(self) -> Result<Delivery<T>> {
        Ok(Delivery::immediate(Description::new("foreach", ""), UserCode(self.0))
            .checkpoint_optional())
    }
}

/// A change that is never committed could not be taken back, so changes wait for their commit.
impl<T: Data, W: ForeachWriter<Change<T>>> ChangeSink<T> for Foreach<W> {
    type Triggers = AnyTrigger;

    fn change_delivery(self) -> Result<Delivery<Change<T>>> {
        let sink = AfterCommit(UserCode(self.0));
        Ok(Delivery::batches(Description::new("foreach", ""), sink).checkpoint_optional())
    }
}

struct AfterCommit<W>(UserCode<W>);

impl<T: Data, W: ForeachWriter<T>> BatchSink<T> for AfterCommit<W> {
    fn publish(
        &mut self,
        cx: &SinkContext,
        epoch: Epoch,
        rows: &mut dyn Iterator<Item = Result<T>>,
    ) -> Result<()> {
        let mut rows = rows.peekable();
        if rows.peek().is_none() {
            return Ok(());
        }
        let mut writer = self.0.writer(cx, epoch, 0)?;
        rows.try_for_each(|row| writer.write(vec![row?]))?;
        writer.finish().map(drop)
    }
}

/// Delivers to the user's writer or closure.
struct UserCode<C>(C);

impl<T: Data, W: ForeachWriter<T>> ImmediateSink<T> for UserCode<W> {
    fn writer(&self, _: &SinkContext, epoch: Epoch, worker: usize) -> Result<Box<dyn Writer<T>>> {
        let mut writer = self.0.clone();
        let takes_rows = writer.open(worker, epoch.batch_id).map_err(user_error)?;
        Ok(Box::new(OpenWriter { writer, takes_rows, close: Some(W::close) }))
    }
}

type Close<W> = fn(&mut W, bool) -> Result<(), BoxError>;

/// One worker's clone of the user's writer, for one epoch. It is closed exactly once: by `finish`,
/// or else when it is dropped.
struct OpenWriter<W> {
    writer: W,
    /// What `open` returned.
    takes_rows: bool,
    /// [`ForeachWriter::close`], until it has been called. `Drop` cannot name the trait, since it
    /// does not know the type of the rows.
    close: Option<Close<W>>,
}

impl<T, W: ForeachWriter<T>> Writer<T> for OpenWriter<W> {
    fn write(&mut self, rows: Vec<T>) -> Result<()> {
        rows.into_iter()
            .filter(|_| self.takes_rows)
            .try_for_each(|row| self.writer.process(row))
            .map_err(user_error)
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<String>> {
        self.close
            .take()
            .map_or(Ok(()), |close| close(&mut self.writer, false))
            .map_err(user_error)?;
        Ok(Vec::new())
    }
}

impl<W> Drop for OpenWriter<W> {
    fn drop(&mut self) {
        // The query is already failing, with a better error than this one could be.
        let _ = self.close.take().map(|close| close(&mut self.writer, true));
    }
}

/// See [`foreach_batch`].
pub struct ForeachBatch<F>(F);

/// A sink that calls `each` with the rows and the id of every batch, after its commit. If that
/// fails, the next run calls it again with the same id and the same rows.
///
/// ```
/// use penstock::prelude::*;
///
/// let (session, input) = (Session::new()?, MemoryStream::new());
/// input.add([1, 2, 3]);
/// let numbers = session.read_stream().source(input).load::<i64>()?;
/// let (send, receive) = std::sync::mpsc::channel();
/// let sink = foreach_batch(move |rows: Vec<i64>, id| Ok(send.send((id, rows))?));
/// numbers.write_stream().sink(sink).start()?.process_all_available()?;
/// assert_eq!(receive.try_recv()?, (0, vec![1, 2, 3]));
/// # Ok::<(), BoxError>(())
/// ```
pub fn foreach_batch<T, F>(each: F) -> ForeachBatch<F>
where
    F: FnMut(Vec<T>, u64) -> Result<(), BoxError> + Send + 'static,
{
    ForeachBatch(each)
}

impl<T: Data, F: FnMut(Vec<T>, u64) -> Result<(), BoxError> + Send + 'static> Sink<T>
    for ForeachBatch<F>
{
    type Modes = AnyMode;
    type Triggers = MicroBatchOnly;

    fn delivery(self) -> Result<Delivery<T>> {
        Ok(Delivery::batches(Description::new("foreach_batch", ""), UserCode(self.0))
            .checkpoint_optional())
    }
}

impl<T, F: FnMut(Vec<T>, u64) -> Result<(), BoxError> + Send + 'static> BatchSink<T>
    for UserCode<F>
{
    fn publish(
        &mut self,
        _: &SinkContext,
        epoch: Epoch,
        rows: &mut dyn Iterator<Item = Result<T>>,
    ) -> Result<()> {
        (self.0)(rows.collect::<Result<_>>()?, epoch.batch_id).map_err(user_error)
    }
}

/// A sink that drops its rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Noop;

impl<T: Data> Sink<T> for Noop {
    type Modes = AnyMode;
    type Triggers = AnyTrigger;

    fn delivery(self) -> Result<Delivery<T>> {
        Ok(Delivery::immediate(Description::new("noop", ""), UserCode(foreach(|_| Ok(())).0))
            .checkpoint_optional())
    }
}

sink_of_changes!([T: Data] Noop);
sink_of_changes!(
    [T: Data, F: FnMut(Vec<Change<T>>, u64) -> Result<(), BoxError> + Send + 'static] ForeachBatch<F>
);
opaque_debug!(ForeachBatch<F>);
