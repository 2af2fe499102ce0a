//! One playthrough of a test: its inputs, outputs, clock and checkpoint, and the query's current run.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::error::Result;
use penstock_core::record::Data;
use penstock_core::time::Timestamp;

use super::crash::{Access, CrashingStore};
use super::output::RecordedOutput;
use super::session::TestSession;
use crate::checkpoint::Log;
use crate::clock::ManualClock;
use crate::connectors::MemorySink;
use crate::query::StreamingQuery;
use crate::session::SessionBuilder;
use crate::storage::{MemoryStore, Store};

/// Whether a start accepts a checkpoint that has been drained.
pub(super) enum AfterDrain {
    /// Only if the test's own writer says so.
    AsBuilt,
    Resume,
}

/// Builds the query, and starts it with this sink and checkpoint.
type Start<'a, T> =
    dyn Fn(&TestSession, MemorySink<T>, Arc<dyn Store>, AfterDrain) -> Result<StreamingQuery> + 'a;

/// What every playthrough of a test starts from.
pub(super) struct TestSetup<'a, T> {
    pub settings: SessionBuilder,
    pub now: Timestamp,
    pub start: Box<Start<'a, T>>,
}

/// One thing that a test does.
pub(super) enum Action {
    Add(Box<dyn Fn(&TestSession)>),
    Advance(Duration),
    Step,
    Restart,
    Drain,
}

pub(super) struct Playthrough<T> {
    pub session: TestSession,
    pub clock: ManualClock,
    pub results: RecordedOutput<T>,
    /// The checkpoint, which outlasts each run.
    files: MemoryStore,
    /// The current run's way to it.
    store: Arc<CrashingStore>,
    /// `None` until a run has started.
    pub query: Option<StreamingQuery>,
    /// The operation before which the planned crash has happened.
    pub crashed_at: Option<String>,
}

impl<T: Data> Playthrough<T> {
    /// One with no query yet, which crashes once, after `operations` on its checkpoint.
    pub fn new(setup: &TestSetup<'_, T>, operations: Option<u64>) -> Result<Self> {
        let (clock, files) = (ManualClock::new(setup.now), MemoryStore::new());
        let session = setup.settings.clone().clock(clock.clone()).build_alone()?;
        Ok(Self {
            session: TestSession::new(session),
            clock,
            results: RecordedOutput::new(),
            store: CrashingStore::new(files.clone(), operations),
            files,
            query: None,
            crashed_at: None,
        })
    }

    /// Carries out `action`. If the planned crash cuts that short, it restarts and finishes it.
    pub fn play(&mut self, setup: &TestSetup<'_, T>, action: &Action) -> Result<()> {
        let mut outcome = self.attempt(setup, action);
        if matches!(action, Action::Add(_) | Action::Advance(_)) {
            return outcome;
        }
        if self.store.is_dead() {
            outcome = self.recover(setup, action);
        }
        self.results.record();
        self.session.outputs.borrow_mut().values_mut().for_each(|recorded| recorded.record());
        outcome
    }

    pub fn running(&self) -> &StreamingQuery {
        self.query.as_ref().expect("a test begins by starting its query")
    }

    fn attempt(&mut self, setup: &TestSetup<'_, T>, action: &Action) -> Result<()> {
        match action {
            Action::Add(add) => add(&self.session),
            Action::Advance(by) => self.clock.advance(*by),
            Action::Step => self.running().process_all_available()?,
            Action::Restart => self.restart(setup, AfterDrain::AsBuilt)?,
            Action::Drain => self.running().drain()?,
        }
        Ok(())
    }

    /// Restarts after the planned crash, and finishes the action that it cut short.
    fn recover(&mut self, setup: &TestSetup<'_, T>, action: &Action) -> Result<()> {
        let newest = Log { store: Arc::new(self.files.clone()) }.newest()?;
        let drained = newest.is_some_and(|commit| commit.drained);
        self.restart(setup, if drained { AfterDrain::Resume } else { AfterDrain::AsBuilt })?;
        match action {
            Action::Restart => Ok(()),
            // The restart has published all that was left of the drain.
            _ if drained => self.running().stop(),
            _ => self.attempt(setup, action),
        }
    }

    fn restart(&mut self, setup: &TestSetup<'_, T>, after_drain: AfterDrain) -> Result<()> {
        let operations = match self.store.kill() {
            Access::Alive { operations_left } => operations_left,
            Access::Dead { before } => {
                self.crashed_at = Some(before);
                None
            }
        };
        self.store = CrashingStore::new(self.files.clone(), operations);
        // Without its checkpoint the run can only fail.
        self.query.iter().for_each(|query| drop(query.stop()));
        let (sink, store) = (self.results.sink.clone(), self.store.clone());
        self.query = Some((setup.start)(&self.session, sink, store, after_drain)?);
        Ok(())
    }
}
