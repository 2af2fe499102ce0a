//! Finds which saved source, step or output each one of an edited query is.
//!
//! What the user says comes first: `was`, and then names. The rest are paired by their facts, those
//! that agree in the most first. Where several agree alike, nothing is guessed.

use std::collections::BTreeMap;

use penstock_core::plan::{Aspect, Kind, Meaning};

use crate::checkpoint::identity::Identity;

/// A source, a step or an output, saved or in the plan.
pub(super) struct Known {
    /// What it is stored under. It is empty for one of the plan.
    pub id: String,
    pub identity: Identity,
    /// `None` for an output.
    pub meaning: Option<Meaning>,
    /// Format 1 has saved nothing but its name and meaning.
    pub by_name_only: bool,
}

impl Known {
    pub fn kind(&self) -> Option<Kind> {
        self.meaning.as_ref().map(Meaning::kind)
    }

    pub fn is_source(&self) -> bool {
        self.kind() == Some(Kind::Source)
    }

    /// Each part of its meaning, as text.
    pub fn aspects(&self) -> BTreeMap<Aspect, String> {
        self.meaning.iter().flat_map(Meaning::all_aspects).collect()
    }

    /// The names of its aggregates.
    pub fn aggregates(&self) -> impl Iterator<Item = &str> {
        let aggregates = self.meaning.as_ref().and_then(Meaning::aggregates);
        aggregates.into_iter().flat_map(|all| &all.columns).map(|column| &*column.name)
    }
}

/// Something in which a saved one and a new one can agree.
#[derive(Clone, Copy)]
pub(super) enum Fact {
    Kind,
    Place,
    /// The last part of a path, which stays when the folders above it move.
    EndOfPlace,
    Rows,
    Inputs,
    Modes,
    Clauses,
    /// The meaning and the words of a step's keys, windows and so on.
    Shape,
    /// Those of its aggregates.
    Aggregates,
}

impl Fact {
    /// A value that is equal for two that agree in this fact.
    fn of(self, known: &Known) -> String {
        let identity = &known.identity;
        let aspects = |of_aggregates: bool| {
            let all = known.aspects().into_iter().chain(identity.words.clone());
            let wanted = all.filter(|(aspect, _)| aspect.aggregate().is_some() == of_aggregates);
            format!("{:?}", Vec::from_iter(wanted))
        };
        match self {
            Self::Kind => identity.kind.clone(),
            Self::Place => identity.place.clone(),
            Self::EndOfPlace => identity
                .place
                .rsplit(['/', '\\'])
                .find(|part| !part.is_empty())
                .unwrap_or_default()
                .to_owned(),
            Self::Rows => identity.rows.clone(),
            Self::Inputs => format!("{:?}", identity.inputs),
            Self::Modes => format!("{:?}", identity.modes),
            Self::Clauses => identity.clauses.to_string(),
            Self::Shape => aspects(false),
            Self::Aggregates => aspects(true),
        }
    }
}

/// Indexes of saved ones and of new ones.
#[derive(Default)]
pub(super) struct Group {
    pub saved: Vec<usize>,
    pub new: Vec<usize>,
}

pub(super) struct Pairing<'a> {
    saved: &'a [Known],
    new: &'a [Known],
    /// For each new one, the saved one that it is.
    pub pairs: Vec<Option<usize>>,
    /// Those that agree alike, so that which is which cannot be told.
    pub ambiguous: Vec<Group>,
}

impl<'a> Pairing<'a> {
    /// Each of `levels` lists facts that must all agree, and asks for less than those before it.
    pub fn of(saved: &'a [Known], new: &'a [Known], levels: &[&[Fact]]) -> Self {
        let mut pairing = Self { saved, new, pairs: vec![None; new.len()], ambiguous: Vec::new() };
        // A `was` that has served stays in the code, and must not take what has that name now.
        let has_served = |name: &String| saved.iter().any(|old| old.identity.was.contains(name));
        pairing.pair_if(|old, new| {
            new.was.contains(&old.identity.name) && !has_served(&old.identity.name)
        });
        pairing
            .pair_if(|old, new| new.name == old.identity.name && (new.named || old.by_name_only));
        pairing.pair_if(|old, new| new.was.iter().any(|name| old.identity.was.contains(name)));
        let unsaid: Vec<_> = pairing.added().collect();
        levels.iter().for_each(|facts| pairing.pair_by(facts));
        unsaid.into_iter().for_each(|new| pairing.doubt(new));
        pairing
    }

    /// Parts a pair that has no output in common, if a like one that is left over has.
    fn doubt(&mut self, new: usize) {
        let Some(old) = self.pairs[new] else { return };
        let fits = |old: usize, new: usize| {
            let (old, new) = (&self.saved[old], &self.new[new]);
            !old.identity.targets.is_disjoint(&new.identity.targets)
                && [Fact::Kind, Fact::Shape].iter().all(|fact| fact.of(old) == fact.of(new))
        };
        let mut group = Group {
            saved: self.unclaimed().filter(|other| fits(*other, new)).collect(),
            new: self.added().filter(|other| fits(old, *other)).collect(),
        };
        let has_rival = !group.saved.is_empty() || !group.new.is_empty();
        // A source is known by its own place, whatever it feeds.
        if has_rival && !fits(old, new) && self.new[new].identity.place.is_empty() {
            self.pairs[new] = None;
            group.saved.push(old);
            group.new.push(new);
            self.ambiguous.push(group);
        }
    }

    /// The saved ones that are neither paired nor ambiguous.
    pub fn unclaimed(&self) -> impl Iterator<Item = usize> + use<'_, 'a> {
        let is_ambiguous =
            |old: &usize| self.ambiguous.iter().any(|group| group.saved.contains(old));
        (0..self.saved.len())
            .filter(move |old| !self.pairs.contains(&Some(*old)) && !is_ambiguous(old))
    }

    /// The new ones that are neither.
    pub fn added(&self) -> impl Iterator<Item = usize> + use<'_, 'a> {
        let is_ambiguous = |new: &usize| self.ambiguous.iter().any(|group| group.new.contains(new));
        (0..self.new.len()).filter(move |new| self.pairs[*new].is_none() && !is_ambiguous(new))
    }

    fn pair_if(&mut self, is_same: impl Fn(&Known, &Identity) -> bool) {
        for new in self.added().collect::<Vec<_>>() {
            let old =
                self.unclaimed().find(|old| is_same(&self.saved[*old], &self.new[new].identity));
            self.pairs[new] = old;
        }
    }

    fn pair_by(&mut self, facts: &[Fact]) {
        let of = |known: &Known| facts.iter().map(|fact| fact.of(known)).collect::<Vec<_>>();
        let mut groups = BTreeMap::<_, Group>::new();
        // One that the user has named is claimed by that name or not at all.
        let is_open = |old: &Known| !old.identity.named && !old.by_name_only;
        for old in self.unclaimed().filter(|old| is_open(&self.saved[*old])) {
            groups.entry(of(&self.saved[old])).or_default().saved.push(old);
        }
        self.added().for_each(|new| groups.entry(of(&self.new[new])).or_default().new.push(new));
        for mut group in groups.into_values() {
            if self.pair_by_feeds(&mut group).is_err() {
                self.ambiguous.push(group);
                continue;
            }
            self.pair_alike(&mut group);
            // A name that is new marks a step as added, if the others are enough to go round.
            let (named, unnamed): (Vec<_>, _) =
                group.new.iter().partition(|new| self.new[**new].identity.named);
            group.new = unnamed;
            self.pair_alike(&mut group);
            group.new.extend(named);
            if !group.saved.is_empty() && !group.new.is_empty() {
                self.ambiguous.push(group);
            }
        }
    }

    /// Whether the very same calls have made the saved ones and the new ones. Some calls in the same
    /// place prove nothing: an inserted line takes the place of the one after it.
    fn has_same_sites(&self, group: &mut Group) -> bool {
        let sites = |all: &[Known], some: &mut Vec<usize>| {
            some.sort_by_key(|at| all[*at].identity.site);
            Vec::from_iter(some.iter().map(|at| all[*at].identity.site))
        };
        sites(self.saved, &mut group.saved) == sites(self.new, &mut group.new)
    }

    /// Pairs all of a group that has one of each, or that the same calls have made.
    fn pair_alike(&mut self, group: &mut Group) {
        if (group.saved.len(), group.new.len()) == (1, 1) || self.has_same_sites(group) {
            for (old, new) in group.saved.drain(..).zip(group.new.drain(..)) {
                self.pairs[new] = Some(old);
            }
        }
    }

    /// Pairs two that feed more of the same than either does with any other, unless the calls say otherwise.
    fn pair_by_feeds(&mut self, group: &mut Group) -> Result<(), Contradiction> {
        let (saved, new, same_sites) = (self.saved, self.new, self.has_same_sites(group));
        let shared = |old: usize, at: usize| {
            let (old, new) = (&saved[old].identity, &new[at].identity);
            // Where rows are written says more than any likeness does.
            (
                old.targets.intersection(&new.targets).count(),
                old.feeds.intersection(&new.feeds).count(),
            )
        };
        let is_best = |&(old, at): &(usize, usize)| {
            let is_less = |rival| rival < shared(old, at);
            group.saved.iter().all(|other| *other == old || is_less(shared(*other, at)))
                && group.new.iter().all(|other| *other == at || is_less(shared(old, *other)))
        };
        let all = group.saved.iter().flat_map(|old| group.new.iter().map(|at| (*old, *at)));
        let best: Vec<_> = all.filter(is_best).collect();
        if same_sites
            && best.iter().any(|(old, at)| saved[*old].identity.site != new[*at].identity.site)
        {
            return Err(Contradiction);
        }
        best.iter().for_each(|(old, at)| self.pairs[*at] = Some(*old));
        group.saved.retain(|old| !self.pairs.contains(&Some(*old)));
        group.new.retain(|at| self.pairs[*at].is_none());
        Ok(())
    }
}

/// Either the lines or their outputs have been swapped.
struct Contradiction;

/// The names of some of `all`, as `` `a`, `b` ``.
pub(super) fn names(all: &[Known], some: &[usize]) -> String {
    Vec::from_iter(some.iter().map(|at| format!("`{}`", all[*at].identity.name))).join(", ")
}

/// What a commit has of some kind, in the order of its plan.
pub(super) fn in_plan_order(mut all: Vec<Known>) -> Vec<Known> {
    all.sort_by_key(|known| known.identity.index);
    all
}
