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

use super::mailbox::{Alarm, Mailbox};
use super::restore::start_workers;
use super::sources::{Offsets, Sources};
use super::ticks::Ticks;
use crate::checkpoint::Rewrite;
use crate::config::Settings;
use crate::runtime::{Job, LookupTables, RuntimeEvent, StepWatermarks, TickEnd};

/// The output of `node`, whose sources are all tables.
pub(crate) fn collect(
    node: &Arc<Node>,
    settings: &Settings,
    purpose: Purpose,
) -> Result<Vec<Chunk>> {
    let mut plan = Plan::default();
    plan.add_output(node, OutputMode::Complete, None);
    plan.check()?;
    let steps = plan.steps.len();
    let job = Arc::new(Job::new(Arc::new(plan), Settings { cluster: None, ..settings.clone() }));
    let (alarm, receiver) = Alarm::new();
    let mailbox = Mailbox::new(receiver);
    let mut sources = Sources::bind(&job, purpose, &Offsets::new(), &[], &alarm.waker())?;
    let (no_state, unchanged) = (Merge::new(Vec::new(), true)?, Rewrite::default());
    let runtime = start_workers(&job, None, no_state, &unchanged, &alarm, &mailbox)?.runtime;
    let mut ticks = Ticks::new(runtime, job.clone(), epoch(0, 0));
    sources.plan_all(&mut ticks.splits, &LookupTables::default())?;

    // Nothing is late, and at the end everything is due.
    let (start, end) = (vec![i64::MIN; steps], vec![i64::MAX; steps]);
    let watermarks = StepWatermarks { current: end.clone(), previous: start, holds: end };
    let closed_at = job.settings.clock.now();
    let closing =
        Closing { evicts: true, ends_batch: true, had_input: true, now: closed_at.as_micros() };
    let last = TickEnd { closing, ends_epoch: false, closed_at };
    let (mut sent_all, mut chunks) = (false, Vec::new());
    loop {
        sent_all = sent_all || ticks.send_batch(&watermarks, &LookupTables::default(), last);
        if sent_all && ticks.unreported() == 0 {
            return Ok(chunks);
        }
        if let RuntimeEvent::Report { tick, report } = mailbox.next_event()?
            && let Some(reported) = ticks.add_report(tick, *report)
        {
            chunks.extend(reported.report.collected);
        }
    }
}
