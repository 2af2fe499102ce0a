//! Compares a saved step with the one that would take its state, and words what is to be done.

use std::collections::{BTreeMap, BTreeSet};

use penstock_core::plan::{Aspect, Meaning};

use super::pairing::Known;

pub(super) const START_AFRESH: &str =
    "to start it afresh, give it a new name and call `drop_unclaimed_state()`";

pub(super) const KEEP_CHANGING: &str =
    "in changes mode it must stay as it was, or the rows written so far would not be its result";

/// The line that says what a step `was`.
pub(super) fn was_line(known: &Known, text: &str) -> String {
    match known.is_source() {
        true => format!("add `.was({text:?})` to its dataset"),
        false => {
            format!("add `was {text:?};` after its clause, or `.was({text:?})` after its method")
        }
    }
}

/// For each aggregate of `old` that `new` still has, its name there.
pub(super) fn kept_aggregates<'a>(old: &'a Known, new: &'a Known) -> BTreeMap<&'a str, &'a str> {
    let mut kept = BTreeMap::new();
    for (name, were) in &new.identity.aggregates_were {
        let has_served = |was: &&str| {
            old.identity
                .aggregates_were
                .get(name)
                .is_some_and(|were| were.iter().any(|one| one == was))
        };
        let renamed =
            old.aggregates().find(|old| were.iter().any(|was| was == old) && !has_served(old));
        kept.extend(renamed.map(|old| (old, name.as_str())));
    }
    for name in new.aggregates().filter(|name| old.aggregates().any(|old| old == *name)) {
        if !kept.values().any(|taken| *taken == name) {
            kept.entry(name).or_insert(name);
        }
    }
    kept
}

fn is_reordered(before: &str, now: &str) -> bool {
    let parts = |text: &str| text.split(", ").map(str::to_owned).collect::<BTreeSet<_>>();
    parts(before) == parts(now)
}

/// What would make `new` misread the state of `old`.
pub(super) fn differences(old: &Known, new: &Known) -> Vec<String> {
    let (old_aspects, new_aspects) = (old.aspects(), new.aspects());
    let of_step = old_aspects.keys().chain(new_aspects.keys()).chain(new.identity.words.keys());
    let of_step: BTreeSet<_> = of_step.filter(|aspect| aspect.aggregate().is_none()).collect();
    let of_step = of_step.into_iter().map(|aspect| (aspect.clone(), aspect.clone()));
    let named = |name: &str| Aspect::Aggregate(name.to_owned());
    let of_aggregates =
        kept_aggregates(old, new).into_iter().map(|(old, new)| (named(old), named(new)));
    let mut found = Vec::new();
    let is_changing = |known: &Known| matches!(known.meaning, Some(Meaning::Changing { .. }));
    let start_afresh =
        if is_changing(old) || is_changing(new) { KEEP_CHANGING } else { START_AFRESH };
    for (old_aspect, aspect) in of_step.chain(of_aggregates) {
        let (before, now) = (old_aspects.get(&old_aspect), new_aspects.get(&aspect));
        if before != now {
            let [before, now] = [before, now].map(|value| value.map_or("not set", String::as_str));
            found.push(format!("{aspect} was {before}, and is now {now}: {start_afresh}"));
            continue;
        }
        let words = old.identity.words.get(&old_aspect).zip(new.identity.words.get(&aspect));
        let Some((before, now)) = words.filter(|(before, now)| before != now) else { continue };
        let aggregate = aspect.aggregate();
        let were = aggregate
            .map_or(Some(&new.identity.was), |name| new.identity.aggregates_were.get(name));
        if were.is_some_and(|were| were.contains(before)) {
            continue;
        }
        let advice = match aggregate {
            _ if is_changing(new) => KEEP_CHANGING.to_owned(),
            Some(_) => format!(
                "if that is the same value, add `was {before:?}` after the aggregate; {START_AFRESH}"
            ),
            None if is_reordered(before, now) => {
                format!("write its parts in the order `{before}` again")
            }
            None => format!("if that is the same value, {}; {START_AFRESH}", was_line(new, before)),
        };
        found.push(format!("{aspect} was `{before}`, and is now `{now}`: {advice}"));
    }
    found.extend(changed_time(old, new));
    found.extend(lost_variant(old, new));
    let has_first_state = |known: &Known| known.identity.words.contains_key(&Aspect::FirstState);
    if has_first_state(new) && !has_first_state(old) {
        found.push(format!("it has state already, and so would never read the table that it starts from: {START_AFRESH}"));
    }
    found
}

fn changed_time(old: &Known, new: &Known) -> Option<String> {
    let both = |(source, before)| Some((before, new.identity.times.get(source)?));
    let is_changed =
        |(before, now): &(&String, &String)| before != now && !new.identity.was.contains(before);
    let (before, now) = old.identity.times.iter().filter_map(both).find(is_changed)?;
    Some(format!(
        "its event time was `{before}`, and is now `{now}`: if that is the same value, {}; {START_AFRESH}",
        was_line(new, before)
    ))
}

/// Keys are compared as bytes, so one that was saved under another name would never match again.
fn lost_variant(old: &Known, new: &Known) -> Option<String> {
    let mut lost = old.identity.key_variants.difference(&new.identity.key_variants);
    let lost = lost.find(|name| !new.identity.was.contains(name))?;
    Some(format!(
        "its key had a variant that serde wrote as `{lost}`, and has none now: give the variant that \
         name again or, if no saved key has it, {}; {START_AFRESH}",
        was_line(new, lost)
    ))
}
