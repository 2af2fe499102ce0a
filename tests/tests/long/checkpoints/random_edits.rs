//! Makes random edits between runs. Each is refused or gives a model's answer, and the safe ones resume.
//!
//! The model knows what was meant: every source, step and aggregate has a number, and keeps its
//! state under that. The query gives the engine only what a program would.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use penstock::aggregate::functions::sum;
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{OutputMode, Result};
use penstock_tests::checks::sorted;

type Row = [i64; 3];
/// A group's key, in the order of the columns, and the selected aggregates by their numbers.
type Out = (BTreeMap<usize, i64>, BTreeMap<u32, Option<i64>>);

#[derive(Clone, Debug, Default)]
struct Label {
    name: Option<String>,
    was: Option<String>,
}

#[derive(Clone, Debug)]
struct Sum {
    number: u32,
    label: Label,
    selected: bool,
}

/// Sources, a filter, some `distinct` steps, an aggregate and an output.
#[derive(Clone, Debug)]
struct Branch {
    number: u32,
    sources: Vec<usize>,
    least: i64,
    /// Each has a number, and the column that is its key.
    distinct: Vec<(u32, usize)>,
    keys: Vec<usize>,
    sums: Vec<Sum>,
    label: Label,
    mode: OutputMode,
}

#[derive(Clone, Debug, Default)]
struct Program {
    sources: [Label; 3],
    branches: Vec<Branch>,
    drops: bool,
    numbers: u32,
}

impl Sum {
    fn of(&self, row: &Row) -> i64 {
        row[2] * i64::from(self.number) + 1
    }
}

impl Label {
    fn given_to<T, S>(&self, rows: Dataset<T, S>) -> Dataset<T, S> {
        self.was.iter().fold(self.name.iter().fold(rows, Dataset::name), Dataset::was)
    }

    /// Gives a new name, and says whether that is safe: it had none, or `was` says so.
    fn rename(&mut self, name: String, rng: &mut Rng) -> bool {
        let before = self.name.replace(name);
        self.was = before.clone().filter(|_| rng.bool());
        self.was == before
    }
}

impl Program {
    fn number(&mut self) -> u32 {
        self.numbers += 1;
        self.numbers
    }

    fn sum(&mut self) -> Sum {
        let number = self.number();
        Sum {
            number,
            label: Label { name: Some(format!("sum{number}")), was: None },
            selected: true,
        }
    }

    fn add_branch(&mut self, rng: &mut Rng) {
        let branch = Branch {
            number: self.number(),
            sources: vec![rng.usize(..3)],
            least: 0,
            distinct: Vec::from_iter(rng.bool().then(|| (self.number(), rng.usize(..3)))),
            keys: [vec![0], vec![1], vec![0, 1]][rng.usize(..3)].clone(),
            sums: vec![self.sum()],
            label: Label::default(),
            mode: OutputMode::Update,
        };
        self.branches.insert(rng.usize(..=self.branches.len()), branch);
    }

    fn used_sources(&self) -> Vec<usize> {
        let mut seen = BTreeSet::new();
        self.branches
            .iter()
            .flat_map(|branch| branch.sources.clone())
            .filter(|source| seen.insert(*source))
            .collect()
    }

    /// Makes one edit, and says whether the manual lists it as safe. A round either adds or
    /// removes, since a step that is removed and one like it that is added are one step.
    fn edit(&mut self, adds: bool, rng: &mut Rng) -> bool {
        let (at, number, sum) = (rng.usize(..self.branches.len()), self.number(), self.sum());
        let (name, others, used) =
            (format!("name{number}"), self.branches.len() > 1, self.used_sources());
        let branch = &mut self.branches[at];
        let (source, column, which) =
            (rng.usize(..3), rng.usize(..3), rng.usize(..branch.sums.len()));
        match rng.u8(..16) {
            0 => branch.least = rng.i64(0..4),
            1 => rng.shuffle(&mut branch.sources),
            2 => rng.shuffle(&mut branch.sums),
            3 => branch.distinct.reverse(),
            4 => branch.sums[which].selected ^= true,
            5 => branch.mode = [OutputMode::Update, OutputMode::Complete][rng.usize(..2)],
            6 => rng.shuffle(&mut self.branches),
            7 => return branch.label.rename(name, rng),
            8 => return branch.sums[which].label.rename(name, rng),
            9 if used.contains(&source) => return self.sources[source].rename(name, rng),
            10 => {
                branch.keys.reverse();
                return branch.keys.len() == 1;
            }
            11 if adds && !branch.sources.contains(&source) => branch.sources.insert(0, source),
            12 if adds && branch.sums.len() < 2 => branch.sums.insert(0, sum),
            13 if adds && branch.distinct.iter().all(|(_, key)| *key != column) => {
                branch.distinct.insert(0, (number, column))
            }
            14 if adds => self.add_branch(rng),
            11 if !adds && branch.sources.len() > 1 => return (branch.sources.remove(0), false).1,
            12 if !adds && branch.sums.len() > 1 => return (branch.sums.remove(which), false).1,
            13 if !adds => return branch.distinct.pop().is_none(),
            14 if !adds && others => return (self.branches.remove(at), false).1,
            _ => {}
        }
        true
    }
}

#[derive(Default)]
struct Model {
    read: BTreeMap<usize, usize>,
    seen: BTreeSet<(u32, i64)>,
    /// By branch and key, each aggregate that has had a row.
    groups: BTreeMap<(u32, BTreeMap<usize, i64>), BTreeMap<u32, i64>>,
}

impl Model {
    /// What each output gets in a run over all of `input` that is new to the program.
    fn run(&mut self, program: &Program, input: &[Vec<Row>; 3]) -> Vec<Vec<Out>> {
        let sources = program.used_sources();
        let read = std::mem::replace(
            &mut self.read,
            sources.iter().map(|at| (*at, input[*at].len())).collect(),
        );
        let mut outputs = Vec::new();
        for branch in &program.branches {
            let mut changed = BTreeSet::new();
            let own = sources.iter().filter(|source| branch.sources.contains(source));
            for row in own.flat_map(|at| &input[*at][read.get(at).copied().unwrap_or(0)..]) {
                if row[2] >= branch.least
                    && branch
                        .distinct
                        .iter()
                        .all(|(step, key)| self.seen.insert((*step, row[*key])))
                {
                    let key: BTreeMap<_, _> =
                        branch.keys.iter().map(|column| (*column, row[*column])).collect();
                    let group = self.groups.entry((branch.number, key.clone())).or_default();
                    branch
                        .sums
                        .iter()
                        .for_each(|sum| *group.entry(sum.number).or_default() += sum.of(row));
                    changed.insert(key);
                }
            }
            let groups = self.groups.iter().filter(|((of, key), _)| {
                *of == branch.number
                    && (branch.mode == OutputMode::Complete || changed.contains(key))
            });
            let selected = || branch.sums.iter().filter(|sum| sum.selected).map(|sum| sum.number);
            let out = |((_, key), sums): (&(_, BTreeMap<_, _>), &BTreeMap<_, _>)| {
                (key.clone(), selected().map(|sum| (sum, sums.get(&sum).copied())).collect())
            };
            outputs.push(groups.map(out).collect());
        }
        outputs
    }
}

type Totals = Dataset<Out, Stream<Untimed, Unbounded, penstock::shape::RunningTotals>>;

fn totals(branch: &Branch, sources: &[Dataset<Row>]) -> Totals {
    let Branch { least, keys, sums, .. } = branch.clone();
    let all = branch
        .sources
        .iter()
        .map(|at| sources[*at].clone())
        .reduce(|all, next| all.union(next).weaken())
        .unwrap();
    let kept =
        all.filter(move |row| row[2] >= least).means(&[("clauses", &format!("at least {least}"))]);
    let rows = branch.distinct.iter().fold(
        kept.weaken(),
        |rows: Dataset<Row, Stream<Untimed, Unbounded>>, &(_, key)| {
            rows.group_by(move |row| row[key]).distinct().means(&[("key", &key.to_string())])
        },
    );
    let (columns, label) = (keys.clone(), |sum: &Sum| sum.label.name.clone().unwrap());
    let keyed =
        rows.group_by(move |row| columns.iter().map(|column| row[*column]).collect::<Vec<_>>());
    let argument = |sum: Sum| move |row: &Row| Some(sum.of(row));
    let first = keyed.agg(&label(&sums[0]), sum(), argument(sums[0].clone()));
    let first = sums[0].label.was.iter().fold(first, |first, was| first.was(was));
    let out = move |key: Vec<i64>, results: &[Option<i64>]| -> Out {
        let selected = sums.iter().zip(results).filter(|(sum, _)| sum.selected);
        (
            keys.iter().copied().zip(key).collect(),
            selected.map(|(sum, result)| (sum.number, *result)).collect(),
        )
    };
    let totals = match branch.sums.get(1) {
        None => first.select(move |key, (a,)| out(key, &[a])),
        Some(second) => {
            let both = first.agg(&label(second), sum(), argument(second.clone()));
            second
                .label
                .was
                .iter()
                .fold(both, |both, was| both.was(was))
                .select(move |key, (a, b)| out(key, &[a, b]))
        }
    };
    let key = Vec::from_iter(branch.keys.iter().map(usize::to_string)).join(", ");
    branch.label.given_to(totals.means(&[("key", &key)]))
}

#[derive(Default)]
struct World {
    inputs: [MemoryStream<Row>; 3],
    sinks: BTreeMap<u32, MemorySink<Out>>,
    store: MemoryStore,
}

impl World {
    fn run(&mut self, program: &Program, workers: usize) -> Result<Vec<Vec<Out>>> {
        let session = Session::builder().workers(workers).build()?;
        let read = |(input, label): (&MemoryStream<Row>, &Label)| {
            label.given_to(session.read_stream().source(input.clone()).load().unwrap())
        };
        let sources: Vec<_> = self.inputs.iter().zip(&program.sources).map(read).collect();
        let sinks: Vec<_> = program
            .branches
            .iter()
            .map(|branch| self.sinks.entry(branch.number).or_default().clone())
            .collect();
        let outputs = program
            .branches
            .iter()
            .zip(&sinks)
            .map(|(branch, sink)| (totals(branch, &sources), branch.mode, sink.clone()));
        let mut outputs = outputs.collect::<Vec<_>>().into_iter();
        let (rows, mode, sink) = outputs.next().unwrap();
        // This output only gives the writer the type that it has after any number of others.
        let first = rows.clone().write_stream().output_mode(mode).sink(sink).also(
            rows,
            mode,
            penstock::connectors::Noop,
        );
        let writer =
            outputs.fold(first, |writer, (rows, mode, sink)| writer.also(rows, mode, sink));
        let writer = if program.drops { writer.drop_unclaimed_state() } else { writer };
        writer
            .checkpoint_store(self.store.clone())
            .trigger(Trigger::once())
            .start()?
            .await_termination()?;
        Ok(sinks.iter().map(|sink| sorted(sink.take())).collect())
    }
}

#[test]
fn a_random_edit_is_refused_or_gives_the_answer_of_the_model() {
    let seeds = std::env::var("PENSTOCK_SEEDS").map_or(400, |seeds| seeds.parse().unwrap());
    let (mut resumed, mut refused) = (0, 0);
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let (mut world, mut model, mut program) =
            (World::default(), Model::default(), Program::default());
        (0..rng.u8(1..4)).for_each(|_| program.add_branch(&mut rng));
        let mut input: [Vec<Row>; 3] = Default::default();
        for round in 0..5 {
            for (all, stream) in input.iter_mut().zip(&world.inputs) {
                let rows: Vec<Row> =
                    (0..6).map(|_| [rng.i64(0..9), rng.i64(0..9), rng.i64(0..30)]).collect();
                all.extend(&rows);
                stream.add(rows);
            }
            let (mut edited, adds) = (Program { drops: false, ..program.clone() }, rng.bool());
            let edits = if round == 0 { 0 } else { rng.u8(1..4) };
            let safe = (0..edits).filter(|_| !edited.edit(adds, &mut rng)).count() == 0;
            // A name that has changed unsaid would be dropped too, as was agreed.
            let names = |program: &Program| {
                format!(
                    "{:?}",
                    (
                        &program.sources,
                        program
                            .branches
                            .iter()
                            .map(|branch| (&branch.label, &branch.sums))
                            .collect::<Vec<_>>()
                    )
                )
            };
            let has_new_name = (program.numbers + 1..=edited.numbers)
                .any(|number| names(&edited).contains(&format!("\"name{number}\"")));
            edited.drops = !has_new_name && rng.bool();
            let (before, context) = (
                format!("{:?}", world.store),
                format!("seed {seed}, round {round}: {program:?}\nbecame {edited:?}"),
            );
            match world.run(&edited, rng.usize(1..4)) {
                Ok(rows) => {
                    assert_eq!(rows, model.run(&edited, &input), "{context}");
                    (program, resumed) = (edited, resumed + u32::from(round > 0));
                }
                Err(error) => {
                    assert!(error.to_string().contains("cannot resume"), "{error}\n{context}");
                    assert!(!safe || edits > 1, "{error}\n{context}");
                    assert_eq!(format!("{:?}", world.store), before);
                    refused += 1;
                }
            }
        }
    }
    println!("{resumed} edits resumed, and {refused} were refused");
    assert!(resumed > 2 * refused && refused > 0);
}
