//! The handle of a query under test, which records what it is told.

use std::fmt::{self, Debug};
use std::panic::Location;
use std::time::Duration;

use penstock_core::error::{BoxError, Error, ErrorKind, Result};
use penstock_core::plan::Accepts;
use penstock_core::record::Data;
use penstock_core::rules::Starts;
use penstock_core::shape::{MicroBatch, Shape};
use penstock_core::time::Timestamp;

use super::output::RecordedOutput;
use super::playthrough::{Action, AfterDrain, Playthrough, TestSetup};
use super::replay;
use super::session::{TestInput, TestOutput, TestSession};
use crate::clock::Clock;
use crate::connectors::MemorySink;
use crate::query::StreamingQuery;
use crate::session::{Session, SessionBuilder};
use crate::writer::{DataStreamWriter, NoSink};

/// A query that runs only when a test says so, and gives rows of `T`, which in changes mode
/// is a [`Change`](crate::Change). The [module](super) has an example.
pub struct TestQuery<'a, T> {
    setup: TestSetup<'a, T>,
    /// All that the test has done so far, for `check_crashes` to play again.
    script: Vec<Action>,
    playthrough: Playthrough<T>,
}

impl TestQuery<'static, ()> {
    /// Starts a test with settings of your own.
    pub fn builder() -> TestQueryBuilder {
        let settings = Session::builder().workers(1).future_guard(None).serialize_exchanges(true);
        TestQueryBuilder { settings, now: Timestamp::EPOCH }
    }
}

impl<'a, T: Data> TestQuery<'a, T> {
    /// Starts the query that `build` describes, with the defaults of [`TestQueryBuilder`].
    ///
    /// `build` gives a writer with no sink. The test supplies the sink and the checkpoint, and
    /// takes the place of the trigger. It calls `build` again for each restart, so `build` should
    /// take its streams and further sinks from the [`TestSession`] alone.
    #[track_caller]
    pub fn start<R: Data, S: Shape, M: Starts<S, Form: Accepts<R, MemorySink<T>>>, All: Shape>(
        build: impl Fn(&TestSession) -> Result<Writer<R, S, M, All>, BoxError> + 'a,
    ) -> Result<Self> {
        TestQuery::builder().start(build)
    }

    /// Gives `input` rows, which the query reads at the next step.
    ///
    /// # Panics
    ///
    /// If the query does not read `input`.
    #[track_caller]
    pub fn add<U: Data>(&mut self, input: TestInput<U>, rows: impl IntoIterator<Item = U>) {
        let rows = Vec::from_iter(rows);
        self.playthrough.session.stream(input).add(rows.clone());
        let add = move |session: &TestSession| session.stream(input).add(rows.clone());
        self.script.push(Action::Add(Box::new(add)));
    }

    /// Moves the clock on. Timers and idle watermarks notice at the next step.
    pub fn advance(&mut self, by: Duration) {
        self.playthrough.clock.advance(by);
        self.script.push(Action::Advance(by));
    }

    /// The time on the test's clock.
    pub fn now(&self) -> Timestamp {
        self.playthrough.clock.now()
    }

    /// Runs all the rows that have been added as one batch, and then whatever the watermark and
    /// the clock have made due. Gives the rows that were written, in no promised order; in complete
    /// mode, the last whole result. It is an error if the query fails, or has been drained.
    pub fn step(&mut self) -> Result<Vec<T>> {
        self.refuse_if_ended()?;
        self.play(Action::Step).map(|()| self.playthrough.results.collect())
    }

    /// Like [`Self::step`], but then closes every window, fires every event-time timer, and ends the query.
    pub fn drain(&mut self) -> Result<Vec<T>> {
        self.refuse_if_ended()?;
        self.play(Action::Drain).map(|()| self.playthrough.results.collect())
    }

    /// The rows that a further output has been given since the last call.
    ///
    /// # Panics
    ///
    /// If the query does not write `output`.
    #[track_caller]
    pub fn collect<U: Data>(&mut self, output: TestOutput<U>) -> Vec<U> {
        self.playthrough.session.recorded(output, RecordedOutput::collect)
    }

    /// Ends the run with no chance to write anything, builds the query again, and starts it from
    /// its checkpoint. Rows that have been added and not yet read are still there.
    pub fn crash_and_restart(&mut self) -> Result<()> {
        self.play(Action::Restart)
    }

    /// The current run, for its status and progress.
    pub fn query(&self) -> &StreamingQuery {
        self.playthrough.running()
    }

    /// Plays the test so far again, followed by a drain: once undisturbed, and then once for each
    /// operation on the checkpoint, with a crash just before that operation and a restart.
    /// Gives the number of crashes. It is an error, which names the crash and the rows, if any
    /// output then has other rows than in the undisturbed run.
    ///
    /// This finds state that does not survive serde, and state that is kept outside the query.
    /// A query with `idle after` can rightly differ, since a restart forgets how long a stream has
    /// been silent. The time taken grows with the square of the number of steps.
    pub fn check_crashes(&self) -> Result<u64>
    where
        T: PartialEq + Debug,
    {
        replay::check(&self.setup, &self.script)
    }

    fn play(&mut self, action: Action) -> Result<()> {
        let outcome = self.playthrough.play(&self.setup, &action);
        self.script.push(action);
        outcome
    }

    fn refuse_if_ended(&self) -> Result<()> {
        let ended = || Error::new(ErrorKind::Stopped, "the query under test has ended");
        match self.query().is_active() {
            true => Ok(()),
            false => Err(self.query().exception().unwrap_or_else(ended)),
        }
    }
}

type Writer<T, S, M, All> = DataStreamWriter<T, S, M, MicroBatch, NoSink, All>;

impl<T> Debug for TestQuery<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestQuery").field("query", &self.playthrough.query).finish_non_exhaustive()
    }
}

/// The settings of a [`TestQuery`]. By default it has one worker and no guard against future rows,
/// every row that enters a keyed step goes through serde, and the clock stands at the start of 1970.
///
/// ```
/// use penstock::prelude::*;
/// use penstock::testing::{TestInput, TestQuery};
///
/// let numbers = TestInput::<u8>::new();
/// let mut test = TestQuery::builder()
///     .configure(|settings| settings.workers(4))
///     .clock_at("2030-01-01T00:00:00Z".parse()?)
///     .start(|session| Ok(session.read(numbers).distinct().write_stream()))?;
/// test.add(numbers, [7, 7]);
/// assert_eq!(test.step()?, [7]);
/// # Ok::<(), BoxError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct TestQueryBuilder {
    settings: SessionBuilder,
    now: Timestamp,
}

impl TestQueryBuilder {
    /// Changes the session's settings. A test keeps its own clock, and is never part of a cluster.
    pub fn configure(self, change: impl FnOnce(SessionBuilder) -> SessionBuilder) -> Self {
        Self { settings: change(self.settings), ..self }
    }

    /// Where the clock stands until it is advanced.
    pub fn clock_at(self, now: Timestamp) -> Self {
        Self { now, ..self }
    }

    /// See [`TestQuery::start`].
    #[track_caller]
    pub fn start<'a, T: Data, R: Data, S: Shape, M, All: Shape>(
        self,
        build: impl Fn(&TestSession) -> Result<Writer<R, S, M, All>, BoxError> + 'a,
    ) -> Result<TestQuery<'a, T>>
    where
        M: Starts<S, Form: Accepts<R, MemorySink<T>>>,
    {
        let (Self { settings, now }, call_site) = (self, Location::caller());
        let start = move |session: &TestSession, sink, store, after_drain| {
            let writer = build(session).map_err(|error| Error::wrap(ErrorKind::User, error))?;
            let writer = match after_drain {
                AfterDrain::Resume => writer.resume_after_drain(),
                AfterDrain::AsBuilt => writer,
            };
            writer.sink(sink).start_on_request(store, call_site)
        };
        let setup = TestSetup { settings, now, start: Box::new(start) };
        let mut test =
            TestQuery { playthrough: Playthrough::new(&setup, None)?, setup, script: Vec::new() };
        test.play(Action::Restart).map(|()| test)
    }
}
