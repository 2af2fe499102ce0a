//! Loads the tables that a query looks rows up in, and loads them again when a refresh is due.
//! An execution takes a new version only between epochs.

use std::sync::Arc;
use std::thread::JoinHandle;

use penstock_core::connector::Purpose;
use penstock_core::error::{Context, ErrorKind, Result, catch_panic};
use penstock_core::time::Timestamp;

use super::collect::collect;
use crate::activity::{Callee, calling};
use crate::clock::Clock;
use crate::io::spawn;
use crate::runtime::{Job, LookupTable, LookupTables};
use crate::terminal::warn_of_loss;

/// A thread that loads a table.
type Loading = JoinHandle<Result<Arc<LookupTable>>>;

/// A table that is refreshed.
struct Refresh {
    step: usize,
    /// When its next load is to start, by the steady clock.
    due: Timestamp,
    loading: Option<Loading>,
}

pub(super) struct TableLoader {
    job: Arc<Job>,
    current: LookupTables,
    refreshes: Vec<Refresh>,
}

fn load(job: &Job, step: usize) -> Result<Arc<LookupTable>> {
    let step = &job.plan.steps[step];
    let table = step.node.table().expect("the step looks rows up");
    let version = collect(&table.rows, &job.settings, Purpose::Lookup).and_then(|chunks| {
        let mut encoded = Vec::new();
        for chunk in chunks.iter().filter(|_| job.settings.cluster.is_some()) {
            let mut bytes = Vec::new();
            (table.wire.encode)(chunk, &mut bytes)?;
            encoded.push(bytes.into());
        }
        Ok(Arc::new(LookupTable { loaded: (table.build)(chunks), encoded }))
    });
    version.context(|| format!("the table of step `{}`", step.name))
}

impl TableLoader {
    pub fn load(job: &Arc<Job>) -> Result<Self> {
        let (now, mut refreshes) = (job.steady.now(), Vec::new());
        let mut current = vec![None; job.plan.steps.len()];
        for (step, planned) in job.plan.steps.iter().enumerate() {
            let Some(table) = planned.node.table() else { continue };
            current[step] = Some(calling(Callee::Step(step), || load(job, step))?);
            let due = table.rows.refresh.map(|every| now + every);
            refreshes.extend(due.map(|due| Refresh { step, due, loading: None }));
        }
        Ok(Self { job: job.clone(), current: current.into(), refreshes })
    }

    /// What the ticks that are opened now look rows up in.
    pub fn current(&self) -> &LookupTables {
        &self.current
    }

    /// Starts to load the tables that are due, and takes those that have been loaded. Says whether
    /// there is a new version.
    pub fn refresh(&mut self) -> Result<bool> {
        self.refresh_taking(JoinHandle::is_finished)
    }

    /// Loads the tables that are due, and waits for them.
    pub fn refresh_and_wait(&mut self) -> Result<()> {
        self.refresh_taking(|_| true).map(drop)
    }

    fn refresh_taking(&mut self, is_taken: fn(&Loading) -> bool) -> Result<bool> {
        let mut changed = false;
        for Refresh { step, due, loading } in &mut self.refreshes {
            let (job, step, now) = (self.job.clone(), *step, self.job.steady.now());
            if loading.is_none() && *due <= now {
                let table = job.plan.steps[step].node.table();
                *due = now + table.and_then(|table| table.rows.refresh).unwrap_or_default();
                *loading = Some(spawn("refresh".into(), move || catch_panic(|| load(&job, step)))?);
            }
            let Some(thread) = loading.take_if(|thread| is_taken(thread)) else {
                continue;
            };
            match calling(Callee::Step(step), || thread.join())
                .expect("the thread catches its panics")
            {
                Err(error) if error.kind() == ErrorKind::Io => {
                    warn_of_loss(
                        &format!("refresh of {}", self.job.plan.steps[step].name),
                        format_args!(
                            "{error}; the last version stays in use until the next refresh"
                        ),
                    );
                }
                loaded => {
                    Arc::make_mut(&mut self.current)[step] = Some(loaded?);
                    changed = true;
                }
            }
        }
        Ok(changed)
    }
}
