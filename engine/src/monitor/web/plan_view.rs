//! A run's plan as nodes with running totals. It copies the plan's text, and holds none of its
//! closures, sources or sinks. It is complete before the first batch, which may never come.

use std::collections::BTreeMap;

use penstock_core::plan::Plan;
use serde::Serialize;

use crate::monitor::Progress;
use crate::monitor::metrics::outcomes;

#[derive(Default, Serialize)]
struct Node {
    name: String,
    /// A step's kind; for a sink, `sink`, `late rows` or `bad rows`.
    kind: &'static str,
    detail: String,
    /// The output mode of a sink of results.
    mode: Option<String>,
    inputs: Vec<String>,
    rows: BTreeMap<&'static str, u64>,
}

#[derive(Serialize)]
pub(super) struct PlanView {
    steps: Vec<Node>,
    sinks: Vec<Node>,
}

impl PlanView {
    pub fn of(plan: &Plan) -> Self {
        let steps = plan.steps.iter().filter(|step| !step.node.is_helper()).map(|step| Node {
            name: step.name.clone(),
            kind: step.node.kind.word(),
            detail: step.node.label.detail.clone(),
            inputs: plan.input_names(step).into_iter().map(str::to_owned).collect(),
            ..Node::default()
        });
        let sinks = plan.sinks.iter().map(|sink| Node {
            name: sink.name.clone(),
            kind: match sink.step {
                Some(_) if sink.late => "late rows",
                Some(_) => "sink",
                None => "bad rows",
            },
            mode: (sink.step.is_some() && !sink.late).then(|| sink.mode.to_string()),
            inputs: sink.step.iter().map(|&step| plan.steps[step].name.clone()).collect(),
            ..Node::default()
        });
        Self { steps: steps.collect(), sinks: sinks.collect() }
    }

    /// A batch lists its steps and sinks in the plan's order.
    pub fn add(&mut self, batch: &Progress) {
        for (node, step) in self.steps.iter_mut().zip(&batch.steps) {
            let others =
                [("input", step.input), ("future", step.future), ("takenBack", step.taken_back)];
            for (outcome, rows) in outcomes(step).into_iter().chain(others) {
                *node.rows.entry(outcome).or_default() += rows;
            }
        }
        for (node, sink) in self.sinks.iter_mut().zip(&batch.sinks) {
            *node.rows.entry("written").or_default() += sink.num_output_rows;
            node.detail.clone_from(&sink.description);
        }
    }
}
