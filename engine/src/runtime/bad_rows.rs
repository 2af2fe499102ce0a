//! The policy for rows that a source, a step or a sink refuses: fail, skip, or keep as dead letters.

use penstock_core::connector::Rejected;
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::plan::Body;

use super::job::{Job, OnBadRow};
use super::report::WorkerTick;

/// Who has refused some rows of a step.
#[derive(Clone, Copy)]
pub(super) enum RefusedBy<'a> {
    /// The step itself, which may be a source.
    Step,
    /// The sink of this name, which the step writes to.
    Sink(&'a str),
}

/// Applies the job's policy. The rows count as the step's, whoever has refused them.
pub(super) fn handle(
    job: &Job,
    step: usize,
    by: RefusedBy<'_>,
    rejected: Vec<Rejected>,
    open: &mut WorkerTick,
) -> Result<()> {
    let (steps, rows) = (&job.plan.steps, &mut open.report.rows);
    rows.by_step[step].rejected += rejected.len() as u64;
    let name = match by {
        RefusedBy::Step => &steps[step].name,
        RefusedBy::Sink(name) => name,
    };
    for row in rejected {
        // Of skipped rows only the first is shown, so the others need not be located.
        if matches!(job.on_bad_row, OnBadRow::Skip) && rows.first_bad_row.is_some() {
            break;
        }
        let place = row.origin.place().and_then(|(id, position)| {
            let read = open.tick.read(id)?;
            let Body::Source { source, .. } = &steps[read.step].node.body else { return None };
            Some(source.locate(&read.split, position))
        });
        let place = place.unwrap_or_else(|| "a row that an earlier step made".to_owned());
        let originals = open.earlier_originals.iter().chain([&open.originals]);
        let row = row.located(place, name, originals.rev());
        rows.first_bad_row.get_or_insert_with(|| row.clone());
        match job.on_bad_row {
            OnBadRow::Skip => {}
            OnBadRow::Keep(_) => open.dead_letters.push(row),
            OnBadRow::Fail => {
                let message = match by {
                    RefusedBy::Sink(_) => format!("sink `{name}`: {row}"),
                    // The row's place already says which source it is from.
                    RefusedBy::Step if steps[step].inputs.is_empty() => row.to_string(),
                    RefusedBy::Step => format!("step `{name}`: {row}"),
                };
                return Err(Error::new(ErrorKind::Data, message));
            }
        }
    }
    Ok(())
}
