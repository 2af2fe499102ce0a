//! Runs a plan over tables: one batch, on the same workers and operators, with no checkpoint.

use std::sync::Arc;

use penstock_core::chunk::Chunk;
use penstock_core::connector::Purpose;
use penstock_core::connector::engine::epoch;
use penstock_core::error::Result;
use penstock_core::operator::Closing;
use penstock_core::plan::{Node, Plan};
use penstock_core::shape::OutputMode;
use penstock_core::state::Merge;

use super::control::{Alarm, next_event};
use super::restore::start_workers;
use super::sources::{Offsets, Sources};
use crate::checkpoint::Rewrite;
use crate::config::Settings;
use crate::runtime::{Event, Job, OnBadRow, Staged, TickEnd};

/// The output of `node`, whose sources are all tables.
pub(crate) fn collect(
    node: &Arc<Node>,
    settings: &Settings,
    purpose: Purpose,
) -> Result<Vec<Chunk>> {
    let mut plan = Plan::default();
    plan.add_output(node, OutputMode::Complete, None);
    plan.check()?;
    let (steps, sinks) = (plan.steps.len(), plan.sinks.iter().map(|_| None).collect());
    let (plan, settings) = (Arc::new(plan), Settings { cluster: None, ..settings.clone() });
    let job = Job::new(plan, settings, sinks, None, OnBadRow::Fail, Arc::default(), Arc::default());
    let (alarm, inbox) = Alarm::new();
    let mut sources = Sources::bind(&job, purpose, &Offsets::new(), &[], &alarm.waker())?;
    let (state, unchanged) = (Merge::new(Vec::new(), true)?, Rewrite::default());
    let mut ticks = start_workers(&job, None, state, &unchanged, &alarm, &inbox)?.ticks;
    sources.plan_all(&mut ticks)?;
    // Nothing is late, and at the end everything is due.
    let marks = (vec![i64::MAX; steps], vec![i64::MIN; steps]);
    let closed_at = job.settings.clock.now();
    let closing = Closing { ends_batch: true, had_input: true, now: closed_at.as_micros() };
    let last = TickEnd { closing, seals: false, closed_at };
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
