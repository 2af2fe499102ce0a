//! A plan as text: a line for each step, with what feeds it.

use std::fmt::Write;

use super::steps::{Plan, Step};
use crate::shape::OutputMode;

impl Plan {
    /// The steps, without the sinks.
    pub fn explain(&self) -> String {
        let mut text = String::new();
        self.write_steps("", &mut text);
        text
    }

    /// The names of the steps that feed `step`, as users see them.
    pub fn input_names(&self, step: &Step) -> Vec<&str> {
        let visible = |mut index: usize| {
            while self.steps[index].node.is_helper() {
                index = self.steps[index].inputs[0];
            }
            &*self.steps[index].name
        };
        step.inputs.iter().copied().map(visible).collect()
    }

    fn write_steps(&self, indent: &str, text: &mut String) {
        for step in self.steps.iter().filter(|step| !step.node.is_helper()) {
            let Step { node, name, .. } = step;
            let _ = write!(
                text,
                "{indent}{name} = {}({})",
                node.kind,
                self.input_names(step).join(", ")
            );
            if !node.label.detail.is_empty() {
                let _ = write!(text, " {}", node.label.detail);
            }
            text.push('\n');
            if let Some(table) = node.table() {
                let mut plan = Self::default();
                plan.add_output(&table.rows, OutputMode::Complete, None);
                plan.write_steps(&format!("{indent}    table: "), text);
            }
        }
    }
}
