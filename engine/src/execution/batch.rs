//! Runs a plan over tables: one batch, on the same workers and operators, with no checkpoint.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, mpsc};

use penstock_core::chunk::Chunk;
use penstock_core::connector::engine::epoch;
use penstock_core::error::{Context, Result};
use penstock_core::operator::Closing;
use penstock_core::plan::{Node, Plan};
use penstock_core::shape::OutputMode;

use super::control::{Alarm, Message};
use super::sources::Sources;
use super::ticks::Ticks;
use crate::config::Settings;
use crate::runtime::{Event, Job, OnBadRow, Report, Restored, Runtime, Staged, TickEnd};

fn next_event(inbox: &mpsc::Receiver<Message>) -> Result<Event> {
    loop {
        match inbox.recv().expect("the alarm keeps the mailbox open") {
            Message::Worker(Event::Failed(error)) => return Err(error),
            Message::Worker(event) => return Ok(event),
            _ => {}
        }
    }
}

/// Starts a job's workers, and waits until they have loaded their state, which the report describes.
pub(super) fn start_workers(
    job: &Arc<Job>,
    state: Restored,
    alarm: &Alarm,
    inbox: &mpsc::Receiver<Message>,
) -> Result<(Ticks, Report)> {
    let runtime = Runtime::start(job.clone(), state, alarm.worker_events())?;
    let mut restored = Report::new(&job.plan);
    for _ in 0..job.settings.workers {
        if let Event::Ready(report) = next_event(inbox)? {
            restored.add(report);
        }
    }
    Ok((Ticks::new(runtime, job.clone()), restored))
}

/// Loads the table of each step that looks rows up.
pub(super) fn load_tables(
    plan: &Plan,
    settings: &Settings,
) -> Result<HashMap<usize, Arc<dyn Any + Send + Sync>>> {
    let mut tables = HashMap::new();
    for (at, step) in plan.steps.iter().enumerate() {
        if let Some(table) = &step.node.table {
            let rows = collect(&table.rows, settings)
                .context(|| format!("the table of step `{}`", step.name))?;
            tables.insert(at, (table.build)(rows));
        }
    }
    Ok(tables)
}

/// The output of `node`, whose sources are all tables.
pub(crate) fn collect(node: &Arc<Node>, settings: &Settings) -> Result<Vec<Chunk>> {
    let mut plan = Plan::default();
    plan.add_output(node, OutputMode::Complete, None);
    plan.check()?;
    let (steps, sinks) = (plan.steps.len(), plan.sinks.iter().map(|_| None).collect());
    let (tables, settings) = (HashMap::new(), settings.clone());
    let job = Arc::new(Job { plan, settings, sinks, tables, on_bad_row: OnBadRow::Fail });
    let (alarm, inbox) = Alarm::new();
    let (offsets, stopping) = Default::default();
    let mut sources =
        Sources::bind(&job.plan, &job.settings, &offsets, &[], &alarm.waker(), &stopping)?;
    let (mut ticks, _) = start_workers(&job, Restored::default(), &alarm, &inbox)?;
    sources.plan_all(&mut ticks)?;
    // Nothing is late, and at the end everything is due.
    let marks = (vec![i64::MAX; steps], vec![i64::MIN; steps]);
    let now = job.settings.clock.now().as_micros();
    let last =
        TickEnd { closing: Closing { ends_batch: true, had_input: true, now }, seals: false };
    let (mut fed, mut chunks) = (false, Vec::new());
    loop {
        fed = fed || ticks.feed(epoch(0, 0), &marks, last);
        if fed && ticks.is_settled() {
            return Ok(chunks);
        }
        let Event::Report(tick, report) = next_event(&inbox)? else { continue };
        for staged in ticks.accept(tick, report).into_iter().flat_map(|flight| flight.report.staged)
        {
            if let Staged::Collected(chunk) = staged {
                chunks.push(chunk);
            }
        }
    }
}
