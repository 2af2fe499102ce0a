//! From a dataset to a running query.
//!
//! [`DataStreamWriter`]'s type parameters refuse at compile time what cannot work. The values that it
//! is given go into a `Draft`, which has no type parameters, and makes the remaining checks at `start`.

mod draft;

use std::marker::PhantomData;
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;

use draft::{Draft, OutputDraft, Target};
use penstock_core::connector::{BadRow, Sink};
use penstock_core::dataset::{Dataset, node_of};
use penstock_core::error::Result;
use penstock_core::plan::{Accepts, Output};
use penstock_core::record::{Data, Record};
use penstock_core::row::Row;
use penstock_core::rules::{
    CanStream, CanWrite, DefaultMode, Feeds, HasBoundedState, Runs, RunsUnder, Starts, TriggerKind,
    WriterMode, WritesTo, mode_refusal,
};
use penstock_core::shape::{AnyMode, AnyTrigger, BothOutputs, MicroBatch, Shape};

use crate::connectors::Registry;
use crate::io::block_on;
use crate::query::StreamingQuery;
use crate::sealed::Sealed;
use crate::session_state::SessionState;
use crate::storage::Store;
use crate::trigger::{Schedule, Trigger};

/// Gives a stream [`write_stream`](WriteStream::write_stream).
pub trait WriteStream<T, S>: Sealed {
    /// Starts to describe the query that writes this stream.
    fn write_stream(self) -> DataStreamWriter<T, S>
    where
        S: CanStream;
}

impl<T: Data, S: Shape> WriteStream<T, S> for Dataset<T, S> {
    fn write_stream(self) -> DataStreamWriter<T, S> {
        let draft = Draft::new(SessionState::of(&self), node_of(&self).clone(), mode_refusal::<S>);
        DataStreamWriter { dataset: self, draft, types: PhantomData }
    }
}

/// Describes a query: its sink, output mode, trigger and checkpoint. The calls can come in any order,
/// but for `Changes` mode, which comes before its sink.
///
/// Its type holds what has been chosen so far, so that a combination that cannot work does not
/// compile: the rows `T` and their shape `S`, the mode `M`, the trigger's kind `K`, the `Sink`, and
/// the facts of `All` outputs together.
///
/// ```
/// use penstock::prelude::*;
///
/// let session = Session::new()?;
/// let (words, counts) = (MemoryStream::new(), MemorySink::new());
/// words.add(["a", "b", "a"].map(String::from));
/// let words = session.read_stream().source(words).load()?;
///
/// stream_query! { from word in words; group by word; aggregate n = count(); select (word, n); }
///     .write_stream()
///     .output_mode(Complete)
///     .sink(counts.clone())
///     .trigger(Trigger::available_now())
///     .start()?
///     .await_termination()?;
/// assert!(counts.rows().contains(&("a".to_owned(), 2)));
/// # Ok::<(), penstock::Error>(())
/// ```
#[must_use = "a writer does nothing until `start` is called"]
pub struct DataStreamWriter<T, S, M = DefaultMode, K = MicroBatch, Sink = NoSink, All = S> {
    dataset: Dataset<T, S>,
    draft: Box<Draft>,
    types: PhantomData<fn(M, K, Sink, All)>,
}

/// The sink of a writer that has been given none.
#[derive(Debug)]
pub enum NoSink {}

/// The sink of a writer, which takes these output modes and triggers.
#[derive(Debug)]
pub struct SinkFor<Modes, Triggers>(PhantomData<(Modes, Triggers)>);

/// What the sink `P` takes, when it is given rows of `T` in this form.
type SinkIn<Form, T, P> =
    SinkFor<<Form as Accepts<T, P>>::Modes, <Form as Accepts<T, P>>::Triggers>;

impl<Modes, Triggers> Sealed for SinkFor<Modes, Triggers> {}
impl Sealed for NoSink {}

/// A [`SinkFor`], or [`NoSink`].
pub trait SinkChoice: Sealed {
    type Modes;
    type Triggers;
}

impl<Modes, Triggers> SinkChoice for SinkFor<Modes, Triggers> {
    type Modes = Modes;
    type Triggers = Triggers;
}

impl SinkChoice for NoSink {
    type Modes = AnyMode;
    type Triggers = AnyTrigger;
}

/// A sink has been chosen. It is on a tuple, or rustc would print the words of [`Takes`].
#[diagnostic::on_unimplemented(
    message = "this query has no sink",
    label = "nothing says where its rows go",
    note = "call `.sink(..)` or `.format(..)` before `start`, or add `into <sink>;` to the query"
)]
pub trait HasSink {}

#[diagnostic::do_not_recommend]
impl<Modes, Triggers> HasSink for (SinkFor<Modes, Triggers>,) {}

/// The sink takes the mode `M` under the trigger kind `K`.
pub trait Takes<M, K>: Sealed {}

impl<To: SinkChoice, M, K> Takes<M, K> for To
where
    (To,): HasSink,
    M: WritesTo<To::Modes> + RunsUnder<K>,
    K: Feeds<To::Triggers>,
{
}

impl<T, S, M, K, Sink, All> DataStreamWriter<T, S, M, K, Sink, All> {
    /// Changes the draft, and gives the writer whatever type the caller returns.
    fn with<M2, K2, Sink2, All2>(
        mut self,
        change: impl FnOnce(&mut Draft),
    ) -> DataStreamWriter<T, S, M2, K2, Sink2, All2> {
        change(&mut self.draft);
        DataStreamWriter { dataset: self.dataset, draft: self.draft, types: PhantomData }
    }
}

impl<T: Data, S: Shape, M, K, To, All: Shape> DataStreamWriter<T, S, M, K, To, All> {
    /// Which rows each batch writes: `Append`, the default, `Update`, `Complete` or `Changes`.
    /// An `OutputMode` value, such as one parsed from a string, is checked at `start`.
    pub fn output_mode<M2: CanWrite<S>>(
        self,
        mode: M2,
    ) -> DataStreamWriter<T, S, M2::Checked, K, To, All> {
        self.with(|draft| draft.outputs[0].mode = mode.into())
    }

    /// When the query reads.
    pub fn trigger<K2: Runs<All>>(
        self,
        trigger: Trigger<K2>,
    ) -> DataStreamWriter<T, S, M, K2, To, All> {
        self.with(|draft| {
            (draft.execution, draft.schedule) = (K2::EXECUTION, trigger.schedule);
            draft.endless_drain = trigger.endless_drain;
        })
    }

    /// Writes to a typed sink: a [`Sink`], or in changes mode a [`ChangeSink`](crate::connector::ChangeSink).
    #[allow(clippy::type_complexity)]
    pub fn sink<P>(self, sink: P) -> DataStreamWriter<T, S, M, K, SinkIn<M::Form, T, P>, All>
    where
        M: WriterMode<Form: Accepts<T, P>>,
    {
        self.with(|draft| draft.outputs[0].target = Target::Typed(Arc::new(M::Form::output(sink))))
    }

    /// Writes to the format of this name: `console`, `csv`, `json`, `memory`, `noop`, or one that
    /// has been registered. Whether it takes the mode and the trigger is checked at `start`.
    pub fn format(
        self,
        name: &str,
    ) -> DataStreamWriter<T, S, M, K, SinkFor<AnyMode, AnyTrigger>, All>
    where
        T: Record,
    {
        let as_rows = node_of(&self.dataset.clone().try_map(|row| Row::from_record(&row))).clone();
        self.with(|draft| {
            draft.outputs[0].target =
                Target::Named { format: name.to_owned(), make: Registry::sink::<T>, as_rows }
        })
    }

    /// Sets an option of the format, over the session's. `queryName` and `checkpointLocation` work as in Spark.
    pub fn option(self, name: &str, value: impl ToString) -> Self {
        self.with(|draft| draft.options.set(name, value.to_string()))
    }

    /// Has a file format write a folder for each value of these columns. A typed
    /// [`Files`](crate::connectors::Files) sink has its own `partition_by`.
    pub fn partition_by(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(|draft| draft.partition_by = columns.into_iter().map(Into::into).collect())
    }

    /// Names the query, its thread and its table in `format("memory")`. No two active queries of
    /// a session have the same name.
    pub fn query_name(self, name: impl Into<String>) -> Self {
        self.with(|draft| draft.name = Some(name.into()))
    }

    /// The folder of the query's checkpoint. A query that finds one there carries on from it.
    pub fn checkpoint_location(self, folder: impl AsRef<Path>) -> Self {
        self.with(|draft| draft.locate(folder.as_ref()))
    }

    /// Keeps the checkpoint in a store of your own.
    pub fn checkpoint_store(self, store: impl Store) -> Self {
        self.with(|draft| draft.store = Some(Ok(Arc::new(store))))
    }

    /// Adds an output, under the same trigger and in the same commits. Steps that it shares with
    /// the other outputs run once.
    pub fn also<U: Data, S2: Shape + CanStream, M2, P>(
        self,
        dataset: Dataset<U, S2>,
        mode: M2,
        sink: P,
    ) -> DataStreamWriter<T, S, M, K, To, BothOutputs<All, S2>>
    where
        M2: CanWrite<S2, Form: Accepts<U, P>>,
        K: Runs<S2>,
        SinkIn<M2::Form, U, P>: Takes<M2, K>,
    {
        let (node, target) =
            (node_of(&dataset).clone(), Target::Typed(Arc::new(M2::Form::output(sink))));
        self.with(|draft| {
            draft.outputs.push(OutputDraft {
                node,
                mode: mode.into(),
                refusal: mode_refusal::<S2>,
                target,
                was: Vec::new(),
            })
        })
    }

    /// Says that the output which was given last is the one that the checkpoint calls `name`. That
    /// is needed only where a refusal asks for it: after a crash that left rows for an output, and an
    /// edit that leaves it unclear which.
    pub fn output_was(self, name: impl Into<String>) -> Self {
        self.with(|draft| draft.outputs.last_mut().expect("there is a first").was.push(name.into()))
    }

    /// Skips and counts the rows that do not parse or on which a `?` fails. By default such a row
    /// fails the query, and nothing of its batch is committed.
    pub fn skip_bad_rows(self) -> Self {
        self.with(|draft| draft.skip_bad_rows = true)
    }

    /// Writes those rows to `sink`, in the same commits as the results.
    pub fn dead_letters(self, sink: impl Sink<BadRow>) -> Self {
        self.with(|draft| draft.dead_letters = Some(Arc::new(Output::new(sink))))
    }

    /// Fails the query once more than this share of its rows, such as 0.01, is skipped or becomes
    /// dead letters, as when a producer changes its format. Nothing of that batch is committed.
    ///
    /// The share is of the run's latest batches, back to 10,000 rows, and is rounded up to a row.
    pub fn max_bad_share(self, share: f64) -> Self {
        self.with(|draft| draft.max_bad_share = Some(share))
    }

    /// Refuses a query whose state can grow for ever. Without this, `start` only warns.
    pub fn require_bounded_state(self) -> Self
    where
        All::State: HasBoundedState,
    {
        self.with(|draft| draft.require_bounded_state = true)
    }

    /// Agrees to lose the saved state and offsets that no step or aggregate of this query claims.
    pub fn drop_unclaimed_state(self) -> Self {
        self.with(|draft| draft.drop_unclaimed_state = true)
    }

    /// Agrees to go on after a drain, although a window that it closed may then be emitted again.
    pub fn resume_after_drain(self) -> Self {
        self.with(|draft| draft.resume_after_drain = true)
    }

    /// Says whether this query could carry on from the checkpoint at `location`, in the words that
    /// `start` would use. It loads all the state, but writes nothing and opens no source or sink,
    /// so it can run in a CI job while the old query still runs. A missing checkpoint is an error.
    ///
    /// ```
    /// use penstock::prelude::*;
    ///
    /// # let folder = tempfile::tempdir()?;
    /// let session = Session::new()?;
    /// let numbers = session.read_stream().source(MemoryStream::<i64>::new()).load::<i64>()?;
    /// let old = stream_query! {
    ///     from n in numbers.clone(); aggregate best = min(n); into Console::new(); mode Update;
    /// };
    /// old.checkpoint_location(&folder).start()?.stop()?;
    ///
    /// let new = stream_query! {
    ///     from n in numbers; aggregate best = max(n); into Console::new(); mode Update;
    /// };
    /// let refusal = new.check_resumable(&folder).unwrap_err().to_string();
    /// assert!(refusal.contains("aggregate best was min, and is now max"));
    /// # Ok::<(), BoxError>(())
    /// ```
    pub fn check_resumable(self, location: impl AsRef<Path>) -> Result<()>
    where
        M: Starts<S>,
        K: TriggerKind,
        To: Takes<M::Mode, K>,
    {
        self.checkpoint_location(location).draft.check_resumable()
    }

    /// Recovers from the checkpoint and starts the query on a thread of its own. It returns once
    /// the listeners have been told.
    #[track_caller]
    pub fn start(self) -> Result<StreamingQuery>
    where
        M: Starts<S>,
        K: TriggerKind,
        To: Takes<M::Mode, K>,
    {
        block_on(self.draft.start(Location::caller())?)
    }

    /// See [`Self::start`]. The query starts whether or not the future is awaited.
    #[track_caller]
    pub fn start_async(self) -> impl Future<Output = Result<StreamingQuery>> + Send
    where
        M: Starts<S>,
        K: TriggerKind,
        To: Takes<M::Mode, K>,
    {
        let started = self.draft.start(Location::caller());
        async { started?.await }
    }

    /// Starts a query under test, which runs only when it is asked to.
    pub(crate) fn start_on_request(
        mut self,
        store: Arc<dyn Store>,
        call_site: &'static Location<'static>,
    ) -> Result<StreamingQuery> {
        (self.draft.schedule, self.draft.store) = (Schedule::OnRequest, Some(Ok(store)));
        block_on(self.draft.start(call_site)?)
    }
}

impl<T, S, M, K, To, All> std::fmt::Debug for DataStreamWriter<T, S, M, K, To, All> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DataStreamWriter").field("name", &self.draft.name).finish_non_exhaustive()
    }
}
