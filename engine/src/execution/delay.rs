//! Shows in a status what holds its query up.

use penstock_core::plan::Plan;

use crate::activity::{Callee, Delay};
use crate::monitor::{HoldReason, Status, WatermarkHolder};

/// The names that a status needs. A handle outlives its query, and the plan itself would keep the
/// sources open.
pub(super) struct PlanNames {
    steps: Vec<String>,
    sinks: Vec<String>,
    /// The sources whose rows reach a watermark.
    watermarked: Vec<usize>,
}

impl PlanNames {
    pub fn of(plan: &Plan) -> Self {
        let watermarks = (0..plan.steps.len())
            .filter(|at| plan.steps[*at].watermark().is_some_and(|spec| !spec.by_clock));
        Self {
            steps: plan.steps.iter().map(|step| step.name.clone()).collect(),
            sinks: plan.sinks.iter().map(|sink| sink.name.clone()).collect(),
            watermarked: watermarks.flat_map(|at| plan.sources_of(at)).collect(),
        }
    }

    /// Words the delay, and puts it in `status`.
    pub fn show(&self, delay: Delay, status: &mut Status) {
        let (callee, why) = match delay {
            Delay::Call(callee, took) => {
                (callee, format!("which has not returned for {} s", took.as_secs()))
            }
            Delay::Outage(source, cause) => {
                (Callee::Source(source), format!("which has an outage: {cause}"))
            }
            // Other input is read meanwhile, so this holds neither the query nor its watermark.
            Delay::Input(source, input) => {
                if !status.is_data_available {
                    status.message = "Waiting for a source";
                }
                let source = &self.steps[source];
                status.waiting_for = Some(format!("source `{source}`, where {input}"));
                return;
            }
        };
        let (message, what) = match callee {
            Callee::Source(at) => ("Waiting for a source", format!("source `{}`", self.steps[at])),
            Callee::Step(at) => ("Waiting for a step", format!("step `{}`", self.steps[at])),
            Callee::Sink(at) => ("Waiting for a sink", format!("sink `{}`", self.sinks[at])),
            Callee::Process(at) => ("Waiting for a peer", format!("the staging of process {at}")),
            Callee::Listener => ("Waiting for a listener", "a listener".to_owned()),
        };
        (status.message, status.waiting_for) = (message, Some(format!("{what}, {why}")));
        if let Callee::Source(at) = callee
            && self.watermarked.contains(&at)
        {
            let (source, reason) = (self.steps[at].clone(), HoldReason::Outage);
            status.watermark_holder =
                Some(WatermarkHolder { source, partition: None, latest: None, reason });
        }
    }
}
