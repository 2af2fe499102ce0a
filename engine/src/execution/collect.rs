//! Runs a plan over tables: one batch, on the same workers and operators, with no checkpoint.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use penstock_core::chunk::Chunk;
use penstock_core::connector::Purpose;
use penstock_core::connector::engine::epoch;
use penstock_core::error::{Context, Error, ErrorKind, Result, catch_panic};
use penstock_core::operator::Closing;
use penstock_core::plan::{Body, Node, Plan, Step};
use penstock_core::shape::OutputMode;
use serde_bytes::ByteBuf;

use super::mailbox::{Alarm, Mailbox};
use super::restore::{load_state, loaded_state};
use super::sources::{Offsets, Sources};
use super::ticks::Ticks;
use crate::checkpoint::{Part, Rewrite, Share};
use crate::config::Settings;
use crate::runtime::{
    Job, LookupTable, LookupTables, Runtime, RuntimeEvent, StepWatermarks, TickEnd, save_tables,
    setup,
};

/// The output of `node`, whose sources are all tables.
pub(crate) fn collect(
    node: &Arc<Node>,
    settings: &Settings,
    purpose: Purpose,
) -> Result<Vec<Chunk>> {
    let mut chunks = Vec::new();
    let mut keep = |chunk| {
        chunks.push(chunk);
        Ok(())
    };
    run(node, settings, purpose, &Arc::default(), &mut keep).map(|()| chunks)
}

/// Builds the table that a step looks rows up in, and adds its chunks to `encoded`.
pub(super) fn load_table(
    step: &Step,
    settings: &Settings,
    purpose: Purpose,
    cancelled: &Arc<AtomicBool>,
    mut encoded: Option<&mut Vec<ByteBuf>>,
) -> Result<LookupTable> {
    let input = step.node.table().expect("the step looks rows up");
    let (mut builder, mut rows) = ((input.builder)(), 0);
    let mut add = |chunk: Chunk| {
        if let Some(encoded) = &mut encoded {
            let mut bytes = Vec::new();
            (input.wire.encode)(&chunk, &mut bytes)?;
            encoded.push(bytes.into());
        }
        rows += chunk.len();
        builder.add(chunk);
        Ok(())
    };
    run(&input.rows, settings, purpose, cancelled, &mut add)
        .context(|| format!("the table of step `{}`", step.name))?;
    Ok(LookupTable { loaded: builder.finish(), rows })
}

/// The state that each processor which `is_new` starts from, as deltas.
pub(super) fn first_states(
    job: &Job,
    purpose: Purpose,
    is_new: impl Fn(&Step) -> bool,
) -> Result<Vec<Vec<u8>>> {
    let (mut deltas, now) = (Vec::new(), job.settings.clock.now().as_micros());
    for (at, step) in job.plan.steps.iter().enumerate().filter(|(_, step)| is_new(step)) {
        let (Some(table), Body::Operator { make, .. }) = (&step.node.first_state, &step.node.body)
        else {
            continue;
        };
        let mut operator = make(&setup(job, at, 0));
        let mut take = |chunk| catch_panic(|| operator.start_from(chunk, now));
        run(table, &job.settings, purpose, &job.stopping, &mut take)
            .context(|| format!("the first state of step `{}`", step.name))?;
        deltas.extend(save_tables(step, operator.tables())?);
    }
    Ok(deltas)
}

/// Gives `take` the output of `node` tick by tick, until that ends or is `cancelled`.
fn run(
    node: &Arc<Node>,
    settings: &Settings,
    purpose: Purpose,
    cancelled: &Arc<AtomicBool>,
    take: &mut dyn FnMut(Chunk) -> Result<()>,
) -> Result<()> {
    let mut plan = Plan::default();
    plan.add_output(node, OutputMode::Complete, None);
    plan.check()?;
    let steps = plan.steps.len();
    let mut tables = Vec::new();
    for step in &plan.steps {
        let load = |_| load_table(step, settings, purpose, cancelled, None).map(Arc::new);
        tables.push(step.node.table().map(load).transpose()?);
    }
    let tables = LookupTables::from(tables);
    let job = Job::new(Arc::new(plan), Settings { cluster: None, ..settings.clone() });
    let job = Arc::new(Job { stopping: cancelled.clone(), ..job });
    let (alarm, receiver) = Alarm::new();
    let mailbox = Mailbox::new(receiver);
    let mut sources = Sources::bind(&job, purpose, true, &Offsets::new(), &[], &alarm.waker())?;
    let state = Part::of_deltas(&first_states(&job, purpose, |_| true)?, &Share::ALL);
    let runtime = Runtime::start(job.clone(), None, alarm.event_sender())?;
    load_state(&runtime, &job, [state], &Rewrite::default(), &alarm, &mailbox)?;
    loaded_state(&job, &mailbox)?;
    let mut ticks = Ticks::new(runtime, job.clone(), epoch(0, 0));
    sources.plan_all(&mut ticks.splits, &tables)?;

    // Nothing is late, and at the end everything is due.
    let (start, end) = (vec![i64::MIN; steps], vec![i64::MAX; steps]);
    let watermarks = StepWatermarks { current: end.clone(), previous: start, holds: end };
    let closed_at = job.settings.clock.now();
    let closing = Closing {
        evicts: true,
        ends_batch: true,
        applies_changes: true,
        had_input: true,
        now: closed_at.as_micros(),
    };
    let last = TickEnd { closing, ends_epoch: false, closed_at };
    let mut sent_all = false;
    loop {
        sources.continue_batches(&mut ticks.splits, &tables)?;
        sent_all = sent_all || ticks.send_batch(&watermarks, &tables, last);
        if sent_all && ticks.unreported() == 0 {
            return Ok(());
        } else if cancelled.load(Relaxed) {
            return Err(Error::new(ErrorKind::Stopped, "the table is no longer needed"));
        }
        if let RuntimeEvent::Report { tick, report } = mailbox.next_event()?
            && let Some(reported) = ticks.add_report(tick, *report)
        {
            reported.report.collected.into_iter().try_for_each(&mut *take)?;
        }
    }
}
