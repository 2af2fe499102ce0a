//! The verdict on an edit, and what a run needs to carry on after it.

use penstock_core::error::{Result, refused};
use penstock_core::plan::Plan;
use serde::{Deserialize, Serialize};

use super::edit::Edit;
use super::identity::Output;
use crate::checkpoint::{Commit, Rewrite};

/// What a plan's steps and sinks are stored under, in the plan's order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ids {
    steps: Vec<String>,
    sinks: Vec<String>,
    owing_updates: Vec<String>,
}

impl Ids {
    fn of(plan: &Plan) -> Self {
        let owing = plan.steps.iter().filter(|step| step.owes_updates);
        Self {
            steps: plan.steps.iter().map(|step| step.id.clone()).collect(),
            sinks: plan.sinks.iter().map(|sink| sink.id.clone()).collect(),
            owing_updates: owing.map(|step| step.id.clone()).collect(),
        }
    }

    pub fn given_to(&self, plan: &Plan) -> Plan {
        let mut plan = plan.clone();
        for (step, id) in plan.steps.iter_mut().zip(&self.steps) {
            (step.id, step.owes_updates) = (id.clone(), self.owing_updates.contains(id));
        }
        plan.sinks.iter_mut().zip(&self.sinks).for_each(|(sink, id)| sink.id.clone_from(id));
        plan
    }
}

/// How a query carries on from a checkpoint.
pub(crate) struct Resumption {
    pub ids: Ids,
    /// The empty commit that starts the run.
    pub fence: Commit,
    /// What must be done to the state before that is written.
    pub rewrite: Rewrite,
    /// The newest commit, with what is left for this query's outputs to publish.
    pub unpublished: Option<Commit>,
    /// The sinks, by index, whose staged rows are still there only if their target has moved
    /// along with them, each with the refusal for when it has not.
    pub moved: Vec<(usize, String)>,
}

/// `outputs` describes the plan's sinks, and `is_waiting` says whether a file of the outbox exists.
pub(crate) fn resume(
    newest: Option<&Commit>,
    plan: &Plan,
    outputs: &[Output],
    drop_unclaimed: bool,
    is_waiting: &dyn Fn(&str) -> bool,
) -> Result<Resumption> {
    let fresh = Commit { query_id: uuid::Uuid::new_v4().to_string(), ..Commit::default() };
    let fence = newest.map_or_else(|| fresh.clone(), Commit::empty_successor);
    let (steps, identities, saved_outputs) = Default::default();
    let mut edit = Edit {
        saved: newest.unwrap_or(&fresh),
        plan: plan.clone(),
        outputs,
        drop_unclaimed,
        fence: Commit { steps, identities, outputs: saved_outputs, ..fence },
        rewrite: Rewrite::default(),
        faults: Vec::new(),
    };
    // Each is known by the ids of those before it.
    edit.pair_sources();
    edit.pair_steps();
    let (sinks, moved) = edit.pair_outputs(is_waiting);
    if !edit.faults.is_empty() {
        return Err(refusal(&edit.faults));
    }
    let ids = Ids::of(&edit.plan);
    let mut fence = Commit { owing_updates: ids.owing_updates.clone(), ..edit.fence };
    fence.published.retain(|id, _| ids.sinks.contains(id));
    let unpublished = newest.map(|newest| Commit { sinks, ..newest.clone() });
    Ok(Resumption { ids, fence, rewrite: edit.rewrite, unpublished, moved })
}

pub(crate) fn refusal(faults: &[String]) -> penstock_core::error::Error {
    refused(format!(
        "this query cannot resume from its checkpoint:\n- {}\nOr undo the edit, or use a new checkpoint location.",
        faults.join("\n- ")
    ))
}
