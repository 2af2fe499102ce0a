//! Whether each source and stateful step may carry on from what it is paired with.

use std::collections::BTreeSet;

use penstock_core::plan::{self, Meaning, Step};
use penstock_core::shape::OutputMode::{Append, Update};

use super::differences::{KEEP_CHANGING, START_AFRESH, differences, kept_aggregates, was_line};
use super::edit::{Edit, new_id};
use super::pairing::Fact::{
    Aggregates, Clauses, EndOfPlace, Inputs, Kind, Modes, Place, Rows, Shape,
};
use super::pairing::{Fact, Known, Pairing, in_plan_order, names};
use crate::checkpoint::identity::Identity;

const SOURCE_LEVELS: &[&[Fact]] =
    &[&[Kind, Place, Rows], &[Kind, Place], &[Kind, EndOfPlace, Rows], &[Kind, Rows], &[Kind], &[]];

const STEP_LEVELS: &[&[Fact]] = &[
    &[Kind, Shape, Inputs, Aggregates, Modes, Clauses],
    &[Kind, Shape, Inputs, Aggregates, Clauses],
    &[Kind, Shape, Inputs, Aggregates],
    &[Kind, Shape, Inputs, Clauses],
    &[Kind, Shape, Inputs],
    &[Kind, Shape, Aggregates],
    &[Kind, Shape],
    &[Kind, Inputs],
    &[Kind],
];

impl Edit<'_> {
    pub(super) fn pair_sources(&mut self) {
        self.pair(true, SOURCE_LEVELS);
    }

    pub(super) fn pair_steps(&mut self) {
        self.pair(false, STEP_LEVELS);
    }

    fn saved_steps(&self, sources: bool) -> Vec<Known> {
        let known = |(id, meaning): (&String, &Meaning)| {
            let identity = self.saved.identities.get(id).cloned();
            Known {
                id: id.clone(),
                by_name_only: identity.is_none(),
                identity: identity
                    .unwrap_or_else(|| Identity { name: id.clone(), ..Identity::default() }),
                meaning: Some(meaning.clone()),
            }
        };
        in_plan_order(
            self.saved
                .steps
                .iter()
                .map(known)
                .filter(|known| known.is_source() == sources)
                .collect(),
        )
    }

    fn planned_steps(&self, sources: bool) -> Vec<Known> {
        let known = |(at, step): (usize, &Step)| {
            let meaning = step.meaning().filter(|_| step.is_source() == sources)?;
            let identity = Identity::of_step(&self.plan, self.outputs, at);
            Some(Known { id: String::new(), identity, meaning: Some(meaning), by_name_only: false })
        };
        self.plan.steps.iter().enumerate().filter_map(known).collect()
    }

    fn pair(&mut self, sources: bool, levels: &[&[Fact]]) {
        let (saved, planned) = (self.saved_steps(sources), self.planned_steps(sources));
        let mut pairing = Pairing::of(&saved, &planned, levels);
        for (new, pair) in planned.iter().zip(&mut pairing.pairs) {
            // A new name on a step that has changed is how it is started afresh.
            pair.take_if(|old| {
                let (old, now) = (&saved[*old], &new.identity);
                let is_said = now.name == old.identity.name || now.was.contains(&old.identity.name);
                now.named && !is_said && !self.misreadings(old, new, &saved).is_empty()
            });
        }
        for group in &pairing.ambiguous {
            let first = &saved[group.saved[0]];
            self.faults.push(format!(
                "nothing says which of {} in the checkpoint is which of {} in this query. For the one that \
                 was `{}`, {}, and so on. Steps with names of their own never need that",
                names(&saved, &group.saved),
                names(&planned, &group.new),
                first.identity.name,
                was_line(first, &first.identity.name),
            ));
        }
        for (new, old) in planned.iter().zip(&pairing.pairs) {
            old.iter().for_each(|old| self.carry_on(&saved[*old], new, &saved));
        }
        for new in pairing.added() {
            self.check_added(&planned, new, &pairing.pairs);
        }
        self.check_changing(&planned, &pairing.pairs);
        for old in pairing.unclaimed().map(|old| &saved[old]) {
            let is_like = |new: &&Known| new.kind() == old.kind();
            self.give_up(old, pairing.added().map(|new| &planned[new]).find(is_like));
        }
        for (new, old) in planned.iter().zip(&pairing.pairs) {
            let taken =
                |id: &str| self.saved.steps.contains_key(id) || self.fence.steps.contains_key(id);
            let id =
                old.map_or_else(|| new_id(&new.identity.name, taken), |old| saved[old].id.clone());
            self.plan.steps[new.identity.index].id.clone_from(&id);
            self.fence.steps.extend(new.meaning.clone().map(|meaning| (id.clone(), meaning)));
            self.fence.identities.insert(id, new.identity.clone());
        }
    }

    /// The differences, and what shows that `new` has the input of another step than `old`.
    fn misreadings(&self, old: &Known, new: &Known, saved: &[Known]) -> Vec<String> {
        let mut found = differences(old, new);
        let (before, now) = (&old.identity, &new.identity);
        if now.was.contains(&before.name) {
            return found;
        }
        let confirm = was_line(new, &before.name);
        let had_place = saved.iter().find(|other| other.identity.place == now.place);
        if let Some(other) = had_place
            .filter(|_| now.place != before.place && !now.place.is_empty() && !old.by_name_only)
        {
            found.push(format!(
                "it reads {}, which `{}` has read: swap their names back or, if it is meant to, {confirm}",
                now.place, other.identity.name
            ));
        }
        let is_other = now.place != before.place && now.rows != before.rows;
        if new.is_source() && is_other && !now.named && !old.by_name_only {
            found.push(format!(
                "it read rows of `{}`, and now reads rows of `{}` from another place: if it is the same \
                 source, {confirm}; {START_AFRESH}",
                before.rows, now.rows
            ));
        }
        let shown = |ids: &BTreeSet<String>| {
            let names = ids.iter().filter_map(|id| self.fence.identities.get(id));
            Vec::from_iter(names.map(|source| format!("`{}`", source.name))).join(", ")
        };
        for (before, now) in before.inputs.iter().zip(&now.inputs) {
            // Where its sources have all gone, others have been put in their place.
            if before.is_disjoint(now) && !shown(before).is_empty() {
                found.push(format!(
                    "an input came from {}, and now comes from {}: if its state still holds, {confirm}; {START_AFRESH}",
                    shown(before),
                    shown(now)
                ));
            }
        }
        found
    }

    fn carry_on(&mut self, old: &Known, new: &Known, saved: &[Known]) {
        let mut faults = self.misreadings(old, new, saved);
        let kept = kept_aggregates(old, new);
        for name in old.aggregates().filter(|name| kept.get(name) != Some(name)) {
            let renamed = kept.get(name).map(|new| (*new).to_owned());
            if renamed.is_none() && !self.drop_unclaimed {
                let mut added =
                    new.aggregates().filter(|new| kept.values().all(|kept| kept != new));
                let rename = added.next().map(|_| {
                    format!(
                        "if it has been renamed, add `was {name:?}` after the new one; otherwise "
                    )
                });
                faults.push(format!(
                    "no aggregate claims the state of `{name}`: {}agree to lose it with `drop_unclaimed_state()`",
                    rename.unwrap_or_default()
                ));
            }
            self.rewrite
                .aggregates
                .entry(old.id.clone())
                .or_default()
                .insert(name.to_owned(), renamed);
        }
        let name = &new.identity.name;
        self.faults.extend(faults.iter().map(|fault| format!("step `{name}`: {fault}")));

        // Append mode has written nothing of the open windows, and update mode would write only
        // those that get another row.
        let (before, now) = (&old.identity.modes, &new.identity.modes);
        let owed = self.saved.owing_updates.contains(&old.id)
            || before.contains(&Append) && !before.contains(&Update);
        let step = &mut self.plan.steps[new.identity.index];
        step.owes_updates = owed && now.contains(&Update) && step.windows().is_some();
    }

    /// Refuses a second state for a step that has one, since it would start from nothing.
    fn check_added(&mut self, planned: &[Known], added: usize, pairs: &[Option<usize>]) {
        let added = planned[added].identity.index;
        let carried_on = planned.iter().zip(pairs).filter(|(_, old)| old.is_some());
        let mut carried_on = carried_on.map(|(new, _)| new.identity.index);
        let Some(first) = carried_on.find(|other| self.plan.are_forms_of_one(*other, added)) else {
            return;
        };
        let [first, added] = [first, added].map(|at| &self.plan.steps[at]);
        let purpose = |step: &Step| match step.node.is_changing {
            _ if step.node.is_history() => "a join `as of` a time".to_owned(),
            true => "changes mode".to_owned(),
            false => format!("{} mode", step.mode),
        };
        self.faults.push(format!(
            "step `{}`: its state is for {}, and cannot serve {} too. For an output that starts from \
             nothing, write the step a second time, with a new name",
            first.name,
            purpose(first),
            purpose(added)
        ));
    }

    /// Refuses a step that is new while one whose changes it takes is not, since it would lack the rows
    /// so far. The other way round, it would get them twice.
    fn check_changing(&mut self, planned: &[Known], pairs: &[Option<usize>]) {
        let carried_on = planned.iter().zip(pairs).filter(|(_, old)| old.is_some());
        let carried_on = BTreeSet::from_iter(carried_on.map(|(new, _)| new.identity.index));
        for step in planned.iter().map(|new| new.identity.index) {
            let differs = |input: &usize| carried_on.contains(input) != carried_on.contains(&step);
            if let Some(input) = self.plan.changing_inputs(step).into_iter().find(differs) {
                let [name, input] = [step, input].map(|at| &self.plan.steps[at].name);
                self.faults.push(format!(
                    "step `{name}` takes the changes of `{input}`, and only one of the two has state in the checkpoint: {KEEP_CHANGING}"
                ));
            }
        }
    }

    /// Drops the state of a step that the query no longer has, if that is agreed.
    fn give_up(&mut self, old: &Known, likely: Option<&Known>) {
        let mut other_modes = self.plan.steps.iter().flat_map(|step| &step.other_modes);
        let is_second_copy = old.by_name_only && other_modes.any(|(_, name)| *name == old.id);
        // What an output has written goes with the output.
        let is_of_output = old.kind() == Some(plan::Kind::Result);
        if !self.drop_unclaimed && !is_second_copy && !is_of_output {
            let name = &old.identity.name;
            let rename = likely.map(|new| {
                format!(
                    "if that step is now `{}`, {}; otherwise ",
                    new.identity.name,
                    was_line(new, name)
                )
            });
            self.faults.push(format!(
                "no step claims the state of `{name}`: {}agree to lose it with `drop_unclaimed_state()`",
                rename.unwrap_or_default()
            ));
        }
        self.rewrite.dropped.push(old.id.clone());
    }
}
