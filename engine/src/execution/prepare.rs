//! From a query's description to a run: read the checkpoint, make every check, and only then
//! publish what the last run left and commit the empty epoch that fences it.

use std::sync::{Arc, mpsc};

use penstock_core::connector::AnyDelivery;
use penstock_core::connector::engine::{epoch, sink_context};
use penstock_core::error::{Context, Error, ErrorKind, Result, catch_panic};
use penstock_core::plan::{Body, Plan, SinkStep};
use penstock_core::shape::Execution;
use penstock_core::state::{SectionWriter, sections};
use tempfile::TempDir;

use super::batch::{load_tables, start_workers};
use super::commit::{Committer, check_sinks_remain, each_sink, publish};
use super::control::{Control, Message};
use super::run::Run;
use super::sources::Sources;
use super::watermarks::Watermarks;
use crate::checkpoint::{Commit, Log, Outbox, compare, saved_steps};
use crate::config::Settings;
use crate::monitor::{Listeners, QueryInfo};
use crate::runtime::{Job, OnBadRow, SinkBinding};
use crate::storage::{LocalStore, Store};
use crate::trigger::Schedule;

/// Everything that a writer says about its query.
pub(crate) struct QuerySpec {
    pub name: Option<String>,
    pub plan: Plan,
    pub settings: Settings,
    pub execution: Execution,
    pub schedule: Schedule,
    pub store: Option<Arc<dyn Store>>,
    pub skip_bad_rows: bool,
    pub drop_unclaimed_state: bool,
    pub resume_after_drain: bool,
}

/// Where a run's checkpoint is.
pub(crate) struct Place {
    pub store: Arc<dyn Store>,
    pub temporary: Option<TempDir>,
}

impl Place {
    pub fn of(store: Option<Arc<dyn Store>>) -> Result<Self> {
        if let Some(store) = store {
            return Ok(Self { store, temporary: None });
        }
        let folder =
            TempDir::with_prefix("penstock-").context(|| "cannot make a temporary checkpoint")?;
        Ok(Self { store: Arc::new(LocalStore::new(folder.path())), temporary: Some(folder) })
    }
}

fn refused(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Query, message)
}

/// What a run's sinks are bound with.
struct SinkBinder<'a> {
    place: &'a Place,
    control: &'a Control,
    info: &'a QueryInfo,
    committed: Option<u64>,
}

impl SinkBinder<'_> {
    fn bind(&self, planned: &SinkStep) -> Result<SinkBinding> {
        let output = planned.output.as_ref().and_then(|output| output.delivery.lock().ok()?.take());
        let used = || {
            refused("it has been used by another query: build the dataset again with a new sink")
        };
        let (description, delivery, needs_checkpoint) = catch_panic(output.ok_or_else(used)?)?;
        if needs_checkpoint && self.place.temporary.is_some() {
            return Err(refused(format!(
                "{description} needs a checkpoint: call `checkpoint_location(..)`"
            )));
        }
        let immediate = matches!(delivery, AnyDelivery::Immediate(_));
        let (sink, guarantee) = match delivery {
            AnyDelivery::Staged(sink) => (sink, "exactly once"),
            AnyDelivery::Immediate(sink) => (sink, "at least once, before the commit"),
            AnyDelivery::Batches { encode, sink } => {
                let guarantee = match sink.keeps_marker() {
                    true => "exactly once",
                    false => "at least once, with the same rows on a retry",
                };
                (Arc::new(Outbox::new(self.place.store.clone(), encode, sink)) as _, guarantee)
            }
        };
        let QueryInfo { id, run_id, .. } = self.info.clone();
        let (name, stopping) = (planned.name.clone(), self.control.stopping.clone());
        let cx = sink_context(id, run_id, name, planned.mode, self.committed, stopping);
        Ok(SinkBinding { sink, cx, description, immediate, guarantee })
    }
}

fn explain(job: &Job) -> String {
    let mut text = job.plan.explain();
    for (planned, sink) in job.plan.sinks.iter().zip(job.sinks.iter().flatten()) {
        let rows = match planned.step.map(|step| &job.plan.steps[step].name) {
            Some(step) if planned.late => format!("late rows of {step}"),
            Some(step) => step.clone(),
            None => "bad rows".to_owned(),
        };
        let SinkBinding { description, guarantee, .. } = sink;
        text += &format!(
            "{} = sink({rows}) {description}; {} mode; {guarantee}\n",
            planned.name, planned.mode
        );
    }
    for step in &job.plan.steps {
        if matches!(&step.node.body, Body::Source(source, _) if !source.describe().replayable) {
            text += &format!(
                "{} cannot be read again: a failure loses its uncommitted rows\n",
                step.name
            );
        }
    }
    text
}

/// The sections of `state` that belong to a step of `commit`.
fn claimed(state: &[u8], commit: &Commit) -> Result<Vec<u8>> {
    let mut kept = Vec::new();
    for section in sections(state)? {
        if section.table.split_once('/').is_some_and(|(step, _)| commit.steps.contains_key(step)) {
            let mut writer = SectionWriter::new(&mut kept, section.table, i64::MIN);
            section.for_each(|entry| {
                writer.push(entry);
                Ok(())
            })?;
        }
    }
    Ok(kept)
}

pub(super) fn prepare(
    spec: QuerySpec,
    place: &Place,
    control: &Arc<Control>,
    inbox: mpsc::Receiver<Message>,
    listeners: Arc<Listeners>,
) -> Result<Run> {
    let QuerySpec { name, plan, settings, .. } = spec;
    let (log, run_id) = (Log { store: place.store.clone() }, uuid::Uuid::new_v4().to_string());
    let lock = log.store.lock(&format!("process {}, run {run_id}", std::process::id()))?;
    let newest = log.newest()?;
    let fresh = || Commit { query_id: uuid::Uuid::new_v4().to_string(), ..Commit::default() };
    let mut fence = newest.as_ref().map_or_else(fresh, Commit::empty_successor);
    let before = std::mem::replace(&mut fence.steps, saved_steps(&plan));
    compare(&before, &fence.steps, spec.drop_unclaimed_state)?;
    let state = Arc::new(log.merged_state(&fence.state, true)?);

    let info = QueryInfo { id: fence.query_id.clone(), run_id: run_id.clone(), name };
    let binder = SinkBinder {
        place,
        control,
        info: &info,
        committed: newest.as_ref().map(|commit| commit.epoch),
    };
    let bind =
        |sink: &SinkStep| binder.bind(sink).map(Some).context(|| format!("sink `{}`", sink.name));
    let sinks = plan.sinks.iter().map(bind).collect::<Result<_>>()?;
    let on_bad_row = match plan.sinks.iter().position(|sink| sink.step.is_none()) {
        Some(sink) => OnBadRow::Keep(sink),
        None if spec.skip_bad_rows => OnBadRow::Skip,
        None => OnBadRow::Fail,
    };
    let job =
        Arc::new(Job { tables: load_tables(&plan, &settings)?, plan, settings, sinks, on_bad_row });
    newest.iter().try_for_each(|commit| check_sinks_remain(&job, commit))?;
    each_sink(&job, |binding| binding.sink.check(&binding.cx))?;
    let label = info.name.as_deref().unwrap_or("query");
    let (ticks, restored) = start_workers(&job, state.clone(), &control.alarm, &inbox)?;
    let (waker, stopping) = (control.alarm.waker(), &control.stopping);
    let mut sources =
        Sources::bind(&job.plan, &job.settings, &fence.offsets, &state, &waker, stopping)?;

    // A sink is claimed in the name of the query's id, so on a fresh checkpoint that comes first.
    let open_sinks = || each_sink(&job, |binding| binding.sink.open(&binding.cx));
    if let Some(commit) = &newest {
        open_sinks()?;
        publish(&job, commit, true)?;
        if commit.drained && !spec.resume_after_drain {
            return Err(refused(
                "this query was drained, which closed all its windows; more rows would emit some of them \
                 again: call `resume_after_drain()` to accept that, or use a new checkpoint location",
            ));
        }
    }
    if before.keys().any(|step| !fence.steps.contains_key(step)) {
        fence.state =
            vec![log.put_state(fence.epoch, &run_id, "claimed", &[&claimed(&state, &fence)?])?];
    }
    fence = Commit { run_id, drained: false, offsets: sources.offsets()?, ..fence };
    log.commit(&fence)?;
    log.ensure_metadata(&fence.query_id)?;
    newest.map_or_else(open_sinks, |_| Ok(()))?;
    log.sweep(&fence)?;
    each_sink(&job, |binding| binding.sink.clean(&binding.cx, fence.epoch))?;
    sources.committed(&fence.offsets)?;

    let marks =
        Watermarks::new(&job.plan, &fence.watermarks, job.settings.initial_watermark.as_micros());
    let (next, offsets) = (epoch(fence.epoch + 1, fence.batches), fence.offsets.clone());
    let committer =
        Committer::start(label, job.clone(), log, fence, control.alarm.mailbox.clone())?;
    control.identity.get_or_init(|| (info, explain(&job)));
    let parts =
        super::run::Parts { ticks, committer, sources, marks, job, control: control.clone(), lock };
    Ok(Run::new(parts, inbox, listeners, next, offsets, restored))
}
