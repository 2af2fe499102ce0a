//! One playing of a test: its inputs, outputs, clock and checkpoint, and the query's current run.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::error::Result;
use penstock_core::record::Data;
use penstock_core::time::Timestamp;

use super::crash::{Life, Mortal};
use super::session::{Outlet, TestSession};
use crate::checkpoint::Log;
use crate::clock::ManualClock;
use crate::connectors::MemorySink;
use crate::query::StreamingQuery;
use crate::session::SessionBuilder;
use crate::storage::{MemoryStore, Store};

/// Builds the query and starts it. The flag lets it start after a drain.
type Start<'a, T> =
    dyn Fn(&TestSession, MemorySink<T>, Arc<dyn Store>, bool) -> Result<StreamingQuery> + 'a;

/// What every playing of a test starts from.
pub(super) struct Recipe<'a, T> {
    pub settings: SessionBuilder,
    pub now: Timestamp,
    pub start: Box<Start<'a, T>>,
}

pub(super) enum Action {
    Add(Box<dyn Fn(&TestSession)>),
    Advance(Duration),
    Step,
    Restart,
    Drain,
}

pub(super) struct World<T> {
    pub session: TestSession,
    pub clock: ManualClock,
    pub results: Outlet<T>,
    files: MemoryStore,
    access: Arc<Mortal>,
    /// `None` until a run has started.
    pub query: Option<StreamingQuery>,
    /// The operation before which the planned crash has happened.
    pub crashed_at: Option<String>,
}

impl<T: Data> World<T> {
    /// A world with no query yet, which crashes once, after `operations` on its checkpoint.
    pub fn new(recipe: &Recipe<'_, T>, operations: Option<u64>) -> Result<Self> {
        let (clock, files) = (ManualClock::new(recipe.now), MemoryStore::new());
        let session = recipe.settings.clone().clock(clock.clone()).build_alone()?;
        Ok(Self {
            session: TestSession::new(session),
            clock,
            results: Outlet::new(),
            access: Mortal::new(files.clone(), operations),
            files,
            query: None,
            crashed_at: None,
        })
    }

    /// Carries out `action`. If the planned crash cuts that short, it restarts and finishes it.
    pub fn play(&mut self, recipe: &Recipe<'_, T>, action: &Action) -> Result<()> {
        let mut outcome = self.attempt(recipe, action);
        if matches!(action, Action::Add(_) | Action::Advance(_)) {
            return outcome;
        }
        if self.access.is_dead() {
            outcome = self.recover(recipe, action);
        }
        self.results.gather();
        self.session.outputs.borrow_mut().values_mut().for_each(|outlet| outlet.gather());
        outcome
    }

    pub fn running(&self) -> &StreamingQuery {
        self.query.as_ref().expect("a test begins by starting its query")
    }

    fn attempt(&mut self, recipe: &Recipe<'_, T>, action: &Action) -> Result<()> {
        match action {
            Action::Add(add) => add(&self.session),
            Action::Advance(by) => self.clock.advance(*by),
            Action::Step => self.running().process_all_available()?,
            Action::Restart => self.restart(recipe, false)?,
            Action::Drain => self.running().drain()?,
        }
        Ok(())
    }

    fn recover(&mut self, recipe: &Recipe<'_, T>, action: &Action) -> Result<()> {
        let newest = Log { store: Arc::new(self.files.clone()) }.newest()?;
        let drained = newest.is_some_and(|commit| commit.drained);
        self.restart(recipe, drained)?;
        match action {
            Action::Restart => Ok(()),
            // The restart has published all that was left of the drain.
            _ if drained => self.running().stop(),
            _ => self.attempt(recipe, action),
        }
    }

    fn restart(&mut self, recipe: &Recipe<'_, T>, after_drain: bool) -> Result<()> {
        let operations = match self.access.kill() {
            Life::Alive(left) => left,
            Life::Dead(operation) => {
                self.crashed_at = Some(operation);
                None
            }
        };
        self.access = Mortal::new(self.files.clone(), operations);
        // Without its checkpoint the run can only fail.
        self.query.iter().for_each(|query| drop(query.stop()));
        let (sink, store) = (self.results.sink.clone(), self.access.clone());
        self.query = Some((recipe.start)(&self.session, sink, store, after_drain)?);
        Ok(())
    }
}
