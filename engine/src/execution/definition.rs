//! A query as it stays from run to run, and the job that each run makes of it.

use std::path::PathBuf;
use std::sync::Arc;

use penstock_core::connector::engine::{ErasedDelivery, MakeChunkCheck, sink_context};
use penstock_core::connector::{AnyDelivery, AnyStagedSink, Description};
use penstock_core::error::{Context, Result, catch_panic, refused};
use penstock_core::plan::{Body, Plan, SinkStep};
use penstock_core::shape::Execution;
use tempfile::TempDir;

use super::control::{Control, Identity};
use crate::checkpoint::{Outbox, Output};
use crate::config::Settings;
use crate::monitor::QueryInfo;
use crate::runtime::{Delivery, Job, LeaderStore, OnBadRow, RunIds, SinkBinding};
use crate::storage::disk;
use crate::storage::{LocalStore, Store};
use crate::trigger::Schedule;

/// Everything that a writer says about its query.
pub(crate) struct QuerySpec {
    pub name: Option<String>,
    pub plan: Arc<Plan>,
    pub settings: Settings,
    pub execution: Execution,
    pub schedule: Schedule,
    /// `None` asks for a temporary checkpoint.
    pub store: Option<Arc<dyn Store>>,
    pub skip_bad_rows: bool,
    pub max_bad_share: Option<f64>,
    pub drop_unclaimed_state: bool,
    pub resume_after_drain: bool,
}

/// Where a query's checkpoint is.
pub(super) struct CheckpointStore {
    pub store: Arc<dyn Store>,
    /// Its folder, if the query was given none. Dropping this deletes it.
    pub temporary: Option<TempDir>,
    /// The store again, if it is reached through the leader of a cluster.
    through_leader: Option<Arc<LeaderStore>>,
}

impl CheckpointStore {
    fn of(spec: &QuerySpec) -> Result<Self> {
        let own = match spec.store.clone() {
            Some(store) => Self { store, temporary: None, through_leader: None },
            None => {
                let folder = TempDir::with_prefix("penstock-")
                    .context(|| "cannot make a temporary checkpoint")?;
                let store = Arc::new(LocalStore::new(folder.path()));
                Self { store, temporary: Some(folder), through_leader: None }
            }
        };
        // What ends with its process cannot be shared, so the leader's serves for all.
        if own.is_lasting() || spec.settings.cluster.as_ref().is_none_or(|it| it.process == 0) {
            return Ok(own);
        }
        let store = Arc::new(LeaderStore::new());
        Ok(Self { store: store.clone(), through_leader: Some(store), ..own })
    }

    /// Whether it outlasts the process.
    fn is_lasting(&self) -> bool {
        self.temporary.is_none() && self.store.is_lasting()
    }
}

/// A sink that has been taken from the plan, and that serves every run of the query.
struct TakenSink {
    sink: Arc<dyn AnyStagedSink>,
    delivery: Delivery,
    description: Description,
    in_order: bool,
    check: Option<MakeChunkCheck>,
    /// In words, for `explain`.
    guarantee: &'static str,
}

impl TakenSink {
    fn take(planned: &SinkStep, checkpoint: &CheckpointStore) -> Result<Self> {
        let output = planned.output.as_ref().and_then(|output| output.delivery.lock().ok()?.take());
        let used = || {
            refused("it has been used by another query: build the dataset again with a new sink")
        };
        let ErasedDelivery { description, sink: delivery, needs_checkpoint, in_order, check } =
            catch_panic(output.ok_or_else(used)?)?;
        if needs_checkpoint && checkpoint.temporary.is_some() {
            return Err(refused(format!(
                "{description} needs a checkpoint: call `checkpoint_location(..)`"
            )));
        }
        let (sink, delivery, guarantee) = match delivery {
            AnyDelivery::Staged(sink) => (sink, Delivery::Staged, "exactly once"),
            AnyDelivery::Immediate(sink) => {
                (sink, Delivery::Immediate, "at least once, before the commit")
            }
            AnyDelivery::Batches { encode, sink } => {
                let guarantee = match sink.keeps_marker() {
                    true => "exactly once",
                    false => "at least once, with the same rows on a retry",
                };
                let outbox = Arc::new(Outbox::new(checkpoint.store.clone(), encode, sink));
                (outbox.clone() as _, Delivery::Outbox(outbox), guarantee)
            }
        };
        Ok(Self { sink, delivery, description, in_order, check, guarantee })
    }
}

/// A query whose sinks have been taken from its plan.
pub(super) struct Definition {
    pub spec: QuerySpec,
    sinks: Vec<TakenSink>,
    pub checkpoint: CheckpointStore,
}

impl Definition {
    pub fn of(spec: QuerySpec) -> Result<Self> {
        let checkpoint = CheckpointStore::of(&spec)?;
        let take = |sink: &SinkStep| {
            TakenSink::take(sink, &checkpoint).context(|| format!("sink `{}`", sink.name))
        };
        let sinks = spec.plan.sinks.iter().map(take).collect::<Result<_>>()?;
        let query = Self { sinks, spec, checkpoint };
        query.check_folders()?;
        query.check_vacuums()?;
        query.check_consumers()?;
        Ok(query)
    }

    /// Refuses a source that deletes or moves its input, if the checkpoint ends with the process.
    /// A crash would then lose those rows for good.
    fn check_consumers(&self) -> Result<()> {
        if self.checkpoint.is_lasting() {
            return Ok(());
        }
        for step in &self.spec.plan.steps {
            if matches!(&step.node.body, Body::Source { source, .. } if source.describe().consumes)
            {
                return Err(refused(format!(
                    "source `{}` takes its input away once it is read, and so needs a checkpoint \
                     that outlasts the process: call `checkpoint_location(..)`",
                    step.name
                )));
            }
        }
        Ok(())
    }

    /// Refuses a checkpoint or an output that the vacuum of a table would delete.
    fn check_vacuums(&self) -> Result<()> {
        let sources = self.spec.plan.steps.iter().filter_map(|step| match &step.node.body {
            Body::Source { source, .. } => source.describe().vacuumed,
            _ => None,
        });
        let sinks = self.sinks.iter().map(|sink| &sink.description);
        let tables: Vec<_> =
            sinks.clone().filter_map(|sink| sink.vacuumed.clone()).chain(sources).collect();
        let checkpoint = PathBuf::from(self.checkpoint.store.location());
        let outputs = sinks.filter_map(|sink| Some((sink.folder.as_ref()?, "output")));
        let is_lasting = self.checkpoint.is_lasting();
        for (folder, what) in outputs.chain(is_lasting.then_some((&checkpoint, "checkpoint"))) {
            let is_exposed = |table: &&PathBuf| {
                disk::resolved(folder).strip_prefix(disk::resolved(table)).is_ok_and(|within| {
                    let is_hidden =
                        within.iter().any(|name| name.to_string_lossy().starts_with(['_', '.']));
                    // An output at the very place of a table is that table.
                    !is_hidden && (*folder == checkpoint || within.iter().next().is_some())
                })
            };
            if let Some(table) = tables.iter().find(is_exposed) {
                return Err(refused(format!(
                    "a vacuum of the table {} would delete the {what} in {}: put that elsewhere, or \
                     in a folder whose name starts with `_`",
                    table.display(),
                    folder.display()
                )));
            }
        }
        Ok(())
    }

    /// Refuses a source that would take the query's own files for input.
    fn check_folders(&self) -> Result<()> {
        let checkpoint = PathBuf::from(self.checkpoint.store.location());
        let outputs = self.sinks.iter().filter_map(|sink| sink.description.folder.as_ref());
        let written: Vec<_> = (outputs.map(|folder| (folder, "output")))
            .chain([(&checkpoint, "checkpoint")])
            .filter_map(|(folder, what)| Some((folder.canonicalize().ok()?, what)))
            .collect();
        for step in &self.spec.plan.steps {
            let Body::Source { source, .. } = &step.node.body else { continue };
            let read = source.describe().folder.and_then(|folder| folder.canonicalize().ok());
            if let Some((folder, what)) = written.iter().find(|(own, _)| Some(own) == read.as_ref())
            {
                let (source, folder) = (&step.name, folder.display());
                return Err(refused(format!(
                    "source `{source}` reads {folder}, so it would read the query's own {what}: \
                     give the {what} another folder"
                )));
            }
        }
        Ok(())
    }

    /// The sinks, as they are compared with those of the last commit.
    pub fn outputs(&self) -> Vec<Output> {
        let output = |sink: &TakenSink| Output {
            description: sink.description.clone(),
            stages: matches!(sink.delivery, Delivery::Staged),
        };
        self.sinks.iter().map(output).collect()
    }

    /// Gives the handles the query's ids and plan. A later run keeps those of the first.
    pub fn identify(&self, ids: &RunIds, control: &Control) {
        let (id, run_id) = (ids.query_id.clone(), ids.run_id.clone());
        let info = QueryInfo { id, run_id, name: self.spec.name.clone() };
        control.identity.get_or_init(|| Identity { info, plan: self.explain() });
    }

    /// The job of one run. Every process of a cluster makes the same one from the same `ids`.
    pub fn job(&self, ids: &RunIds, control: &Control) -> Arc<Job> {
        let QuerySpec { plan, settings, skip_bad_rows, .. } = &self.spec;
        let (plan, stopping) = (Arc::new(ids.stored.given_to(plan)), &control.stopping);
        let bind = |(index, (planned, taken)): (usize, (&SinkStep, &TakenSink))| {
            let (query_id, run_id, id) =
                (ids.query_id.clone(), ids.run_id.clone(), planned.id.clone());
            SinkBinding {
                index,
                name: planned.name.clone(),
                cx: sink_context(
                    query_id,
                    run_id,
                    id,
                    planned.mode,
                    ids.committed,
                    (ids.published.get(&planned.id).copied(), ids.was_settled),
                    stopping.clone(),
                ),
                sink: taken.sink.clone(),
                delivery: taken.delivery.clone(),
                description: taken.description.clone(),
                in_order: taken.in_order,
                check: taken.check.clone(),
            }
        };
        // The sink of no step is the one for dead letters.
        let on_bad_row = match plan.sinks.iter().position(|sink| sink.step.is_none()) {
            Some(sink) => OnBadRow::Keep(sink),
            None if *skip_bad_rows => OnBadRow::Skip,
            None => OnBadRow::Fail,
        };
        let sinks = plan.sinks.iter().zip(&self.sinks).enumerate().map(bind).collect();
        let store = &self.checkpoint.store;
        Arc::new(Job {
            sinks,
            checkpoint: store.is_lasting().then(|| store.location().into()),
            store: Some(store.clone()),
            leader_store: self.checkpoint.through_leader.clone(),
            on_bad_row,
            max_bad_share: self.spec.max_bad_share,
            stopping: stopping.clone(),
            activities: control.activities.clone(),
            ..Job::new(plan, Settings { keys_as_written: ids.keys_as_written, ..settings.clone() })
        })
    }

    /// The plan as text, with each sink and its guarantee.
    pub fn explain(&self) -> String {
        let plan = &self.spec.plan;
        let mut text = plan.explain();
        for (planned, sink) in plan.sinks.iter().zip(&self.sinks) {
            let rows = match planned.step.map(|step| &plan.steps[step].name) {
                Some(step) if planned.late => format!("late rows of {step}"),
                Some(step) => step.clone(),
                None => "bad rows".to_owned(),
            };
            let TakenSink { description, guarantee, .. } = sink;
            text += &format!(
                "{} = sink({rows}) {description}; {} mode; {guarantee}\n",
                planned.name, planned.mode
            );
        }
        for step in &plan.steps {
            if matches!(&step.node.body, Body::Source { source, .. } if !source.describe().replayable)
            {
                text += &format!(
                    "{} cannot be read again: a failure loses its uncommitted rows\n",
                    step.name
                );
            }
        }
        text
    }
}
