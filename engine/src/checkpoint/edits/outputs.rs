//! Which output each saved one is. That matters only while a run that did not stop cleanly may have
//! left it rows, which must reach that output and no other.

use std::collections::BTreeMap;

use penstock_core::shape::OutputMode;

use super::edit::{Edit, new_id};
use super::identity::Output;
use super::pairing::Fact::{Clauses, EndOfPlace, Inputs, Kind, Modes, Place, Rows};
use super::pairing::{Fact, Known, Pairing, in_plan_order, names};
use crate::checkpoint::SavedSink;
use crate::checkpoint::identity::Identity;

const LEVELS: &[&[Fact]] = &[
    &[Kind, Place, Rows, Inputs, Modes, Clauses],
    &[Kind, Place, Rows, Inputs, Modes],
    &[Kind, Place, Rows, Inputs],
    &[Kind, Place, Rows],
    &[Kind, Place],
    &[Kind, EndOfPlace],
    &[Kind, Rows, Inputs, Modes, Clauses],
    &[Kind, Rows, Inputs],
    &[Kind],
];

fn known(id: &str, identity: Identity, by_name_only: bool) -> Known {
    Known { id: id.to_owned(), identity, meaning: None, by_name_only }
}

/// The refusal to go on without `old`.
fn left_rows(old: &Known, doubt: &str) -> String {
    let Identity { name, kind, .. } = &old.identity;
    format!(
        "the last run did not stop cleanly, and may have left rows for the {kind} `{name}`, {doubt}: run the \
         query as it was, stop it, and then change its sinks. If an output of this query is that one, add \
         `.output_was({name:?})` after it"
    )
}

/// The refusal of an output in changes mode that writes somewhere else than `before`.
fn lacks_earlier_changes(new: &Known, before: Option<&Identity>) -> String {
    let Identity { name, kind, .. } = &new.identity;
    let advice = before.map(|Identity { name, place, .. }| {
        format!(". They went to {place}: if they have been copied over, add `.output_was({name:?})` after the output")
    });
    format!(
        "the {kind} `{name}` would get only the changes from now on, and lack the rows so far{}",
        advice.unwrap_or_default()
    )
}

/// Whether an output writes somewhere else than before, and has not been said to be the same.
fn has_moved(before: &Identity, now: &Identity) -> bool {
    before.place != now.place && !now.was.contains(&before.name)
}

impl Edit<'_> {
    fn saved_outputs(&self) -> Vec<Known> {
        let recorded =
            self.saved.outputs.iter().map(|(id, identity)| known(id, identity.clone(), false));
        let unrecorded =
            self.saved.sinks.iter().filter(|(id, _)| !self.saved.outputs.contains_key(*id));
        let unrecorded = unrecorded.map(|(id, sink)| {
            let identity = Identity {
                name: id.clone(),
                kind: format!("{} sink", sink.kind),
                ..Identity::default()
            };
            known(id, identity, true)
        });
        in_plan_order(recorded.chain(unrecorded).collect())
    }

    fn has_rows_left(&self, old: &Known, is_waiting: &dyn Fn(&str) -> bool) -> bool {
        self.saved.sinks.get(&old.id).is_some_and(|SavedSink { staged, .. }| {
            // A sink that stages may also hold rows of earlier commits, as rolling files do.
            old.identity.stages
                || !staged.is_empty()
                    && (old.by_name_only || staged.iter().all(|handle| is_waiting(handle)))
        })
    }

    /// Why the rows that are left for `old` may not be meant for `new`.
    fn doubt(&self, old: &Known, new: &Known) -> Option<&'static str> {
        let (before, now) = (&old.identity, &new.identity);
        if self.saved.sinks[&old.id].kind != self.outputs[now.index].description.kind {
            return Some("which this query does not have");
        } else if old.by_name_only || now.was.contains(&before.name) {
            return None;
        }
        let is_same_place = !now.place.is_empty() && now.place == before.place;
        let has_same_rows = (&before.rows, &before.inputs) == (&now.rows, &now.inputs);
        if before.modes != now.modes {
            Some("whose mode has changed")
        } else {
            (!is_same_place && !has_same_rows && !before.stages)
                .then_some("which no output of this query is like")
        }
    }

    /// Whether a sink will get the changes of a result that earlier runs have written.
    fn continues_changes(&self, sink: usize) -> bool {
        let sink = &self.plan.sinks[sink];
        let is_saved = |at: usize| self.saved.steps.contains_key(&self.plan.steps[at].id);
        sink.mode == OutputMode::Changes && sink.step.is_some_and(is_saved)
    }

    /// The saved output that each planned one is. It refuses to leave rows to none, or to any of several.
    fn find_pairs(
        &mut self,
        saved: &[Known],
        planned: &[Known],
        with_rows: &[bool],
    ) -> Vec<Option<usize>> {
        let mut pairing = Pairing::of(saved, planned, LEVELS);
        for old in pairing.unclaimed().filter(|old| with_rows[*old]) {
            self.faults.push(left_rows(&saved[old], "which this query does not have"));
        }
        for group in std::mem::take(&mut pairing.ambiguous) {
            let doubt = format!("which may now be any of {}", names(planned, &group.new));
            let stranded = group.saved.iter().filter(|old| with_rows[**old]);
            self.faults.extend(stranded.map(|old| left_rows(&saved[*old], &doubt)));
            // With no rows left, it is enough that each has some id.
            group
                .saved
                .into_iter()
                .zip(group.new)
                .for_each(|(old, new)| pairing.pairs[new] = Some(old));
        }
        pairing.pairs
    }

    /// Gives what the outputs have left to publish, and those of them that must have moved.
    pub(super) fn pair_outputs(
        &mut self,
        is_waiting: &dyn Fn(&str) -> bool,
    ) -> (BTreeMap<String, SavedSink>, Vec<(usize, String)>) {
        let saved = self.saved_outputs();
        let planned = self.outputs.iter().enumerate();
        let planned: Vec<_> = planned
            .map(|(at, output)| known("", Identity::of_output(&self.plan, output, at), false))
            .collect();
        let with_rows: Vec<_> =
            saved.iter().map(|old| self.has_rows_left(old, is_waiting)).collect();
        let pairs = self.find_pairs(&saved, &planned, &with_rows);

        let (mut unpublished, mut moved) = (BTreeMap::new(), Vec::new());
        for (at, (new, pair)) in planned.iter().zip(&pairs).enumerate() {
            let old = pair.map(|old| &saved[old]);
            let taken = |id: &str| {
                saved.iter().any(|old| old.id == id) || self.fence.outputs.contains_key(id)
            };
            let id = old.map_or_else(|| new_id(&new.identity.name, taken), |old| old.id.clone());
            if let Some((old, left)) = old.zip(self.saved.sinks.get(&id)) {
                match self.doubt(old, new) {
                    None => drop(unpublished.insert(id.clone(), left.clone())),
                    Some(doubt) if pair.is_some_and(|old| with_rows[old]) => {
                        self.faults.push(left_rows(old, doubt))
                    }
                    Some(_) => {}
                }
                if old.identity.stages && has_moved(&old.identity, &new.identity) {
                    let place = &old.identity.place;
                    let doubt = format!("at {place}, where no output of this query writes");
                    moved.push((at, left_rows(old, &doubt)));
                }
            }
            if self.continues_changes(at) {
                let Output { description, stages } = &self.outputs[at];
                let keeps_rows = *stages || description.is_known_by_place;
                match old.map(|old| &old.identity) {
                    None => self.faults.push(lacks_earlier_changes(new, None)),
                    Some(before) if keeps_rows && has_moved(before, &new.identity) => {
                        moved.push((at, lacks_earlier_changes(new, Some(before))));
                    }
                    Some(_) => {}
                }
            }
            self.plan.sinks[at].id.clone_from(&id);
            self.fence.outputs.insert(id, new.identity.clone());
        }
        (unpublished, moved)
    }
}
