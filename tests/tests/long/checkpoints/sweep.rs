//! Seeded schedules of failures, unknown outcomes, crashes, torn writes, full disks and zombie
//! runs, on the real engine, in one process and in clusters. `PENSTOCK_SWEEP_SCHEDULES` makes it a longer run,
//! for which `--release --features benchmarks --test sweep` builds it alone. `PENSTOCK_SWEEP_FIRST` is the first seed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;

use fastrand::Rng;
use penstock::Cluster;
use penstock::inspect::Checkpoint;
use penstock::prelude::*;
use penstock::storage::{MemoryStore, Store};
use penstock_tests::checks::sorted;
use penstock_tests::fleet::addresses;

use super::faults::{Fault, Faults, Faulty, Folder, Shared, Table};

/// What outlives the runs. Each row gets a random tag, so output of two attempts cannot agree.
#[derive(Clone, Default)]
struct World {
    store: MemoryStore,
    ids: MemoryStream<u32>,
    tagged: Shared<Folder<(u32, u32)>>,
    copies: Shared<Table<(u32, u32)>>,
    totals: Shared<Table<(i64, i64, u64)>>,
    rolling: Shared<Table<(u32, u64)>>,
    tiers: Shared<Table<Change<(u64, i64)>>>,
}

/// How one run is set up.
#[derive(Clone, Copy)]
struct Setup {
    processes: usize,
    /// The process that meets the run's faults.
    faulty: usize,
    workers: usize,
    real_time: bool,
    drain: bool,
}

impl Setup {
    fn random(random: &mut Rng) -> Self {
        let (processes, workers) = (random.usize(1..4), random.usize(1..4));
        let faulty = if random.bool() { 0 } else { random.usize(..processes) };
        Self { processes, faulty, workers, real_time: random.bool(), drain: false }
    }
}

impl World {
    /// Runs each process on a thread of its own, and gives the outcome of the first.
    fn run(&self, faults: &Arc<Faults>, setup: Setup) -> penstock::Result<()> {
        let peers = if setup.processes > 1 { addresses(setup.processes) } else { Vec::new() };
        let process = |at: usize| {
            let cluster =
                Cluster::new(&peers, at, "known to the test alone").peer_timeout(secs(60));
            let faults = if at == setup.faulty { faults.clone() } else { Faults::none() };
            self.run_process(&faults, setup, Some(cluster).filter(|_| setup.processes > 1), at)
        };
        std::thread::scope(|scope| {
            (1..setup.processes).for_each(|at| drop(scope.spawn(move || process(at))));
            process(0)
        })
    }

    fn run_process(
        &self,
        faults: &Arc<Faults>,
        Setup { workers, real_time, drain, .. }: Setup,
        cluster: Option<Cluster>,
        process: usize,
    ) -> penstock::Result<()> {
        let builder =
            Session::builder().workers(workers).state_memory(workers as u64 % 2 * 1_000_000);
        let session =
            cluster.into_iter().fold(builder, |it, cluster| it.cluster(cluster)).build()?;
        let tagged = stream_query! {
            from id in session.read_stream().source(self.ids.clone()).load::<u32>()?;
            watermark Timestamp::from_secs(id.into()) delay 5s;
            distinct by id within watermark;
            select (id, fastrand::u32(..));
        };
        let totals = stream_query! {
            from (_, tag) in tagged.clone();
            window tumbling(10s);
            aggregate rows = count(), tags = sum(tag);
            select (window.start.as_secs(), rows, tags);
        };
        let rolling = stream_query! {
            from (id, tag) in tagged.clone();
            window preceding(4s);
            group by parity = id % 2;
            over tags = sum(tag);
            select (id, tags);
        };
        let tiers = stream_query! {
            from (id, tag) in tagged.clone();
            group by account = id % 5;
            aggregate tags = sum(tag);
            group by tier = tags % 3;
            aggregate accounts = count();
            select (tier, accounts);
        };
        let writer =
            tagged.clone().write_stream().sink(Faulty(self.tagged.clone(), faults.clone()));
        let writer = writer.also(totals, Append, Faulty(self.totals.clone(), faults.clone()));
        let writer = writer.also(rolling, Append, Faulty(self.rolling.clone(), faults.clone()));
        let writer = writer.also(tiers, Changes, Faulty(self.tiers.clone(), faults.clone()));
        let writer = writer.also(tagged, Append, Faulty(self.copies.clone(), faults.clone()));
        let writer = writer
            .checkpoint_store(Faulty(self.store.clone(), faults.clone()))
            .resume_after_drain();
        let query = if real_time {
            writer.trigger(Trigger::real_time(millis(2))).start()
        } else {
            writer.start()
        }?;
        if process > 0 {
            return query.await_termination();
        }
        query.process_all_available()?;
        if drain { query.drain() } else { query.stop() }
    }
}

/// A run that stands still in the middle of an operation.
struct Zombie(mpsc::Sender<()>, JoinHandle<()>);

fn wake(zombies: &Mutex<Vec<Zombie>>) {
    let all = std::mem::take(&mut *zombies.lock().unwrap());
    for Zombie(release, thread) in all {
        drop(release);
        thread.join().unwrap();
    }
}

fn check_rolling(world: &World, tagged: &[(u32, u32)], seed: u64) {
    let sum = |&(id, _): &(u32, u32)| {
        let frame = [0, 2, 4].into_iter().filter_map(|back| id.checked_sub(back));
        (id, frame.map(|id| u64::from(tagged[id as usize].1)).sum())
    };
    let found = sorted(world.rolling.lock().unwrap().rows.clone());
    assert_eq!(found, Vec::from_iter(tagged.iter().map(sum)), "seed {seed}");
}

fn check_tiers(world: &World, tagged: &[(u32, u32)], seed: u64) {
    let (mut accounts, mut expected) = (BTreeMap::new(), BTreeMap::new());
    for (id, tag) in tagged {
        *accounts.entry(id % 5).or_insert(0) += u64::from(*tag);
    }
    accounts.values().for_each(|tags| *expected.entry(tags % 3).or_insert(0) += 1);
    let mut result = BTreeSet::new();
    for change in &world.tiers.lock().unwrap().rows {
        let applies = match change {
            Change::Insert(row) => result.insert(*row),
            Change::Delete(row) => result.remove(row),
        };
        assert!(applies, "seed {seed}: {change:?}");
    }
    assert_eq!(result, BTreeSet::from_iter(expected), "seed {seed}");
}

/// Runs one schedule, and gives how many of its runs failed.
fn schedule(seed: u64) -> u64 {
    let (mut random, world, zombies) =
        (Rng::with_seed(seed), World::default(), Arc::new(Mutex::new(Vec::new())));
    world.copies.lock().unwrap().forgetful = true;
    let (mut next, mut failures) = (0_u32, 0);
    for _ in 0..7 {
        let new = next..next + random.u32(1..12);
        world.ids.add((next.saturating_sub(2)..new.end).chain(new.clone().rev().take(2)));
        next = new.end;
        let setup = Setup::random(&mut random);
        // The other processes make far fewer calls than the first.
        let at = random.u64(..if setup.faulty == 0 { 100 } else { 25 });
        let fault = match random.u8(..7) {
            0 | 1 => {
                let ((stuck, is_stuck), (release, released)) =
                    (mpsc::channel(), mpsc::channel::<()>());
                let released = Mutex::new(released);
                let stand_still = move || {
                    let _ = (stuck.send(()), released.lock().unwrap().recv());
                };
                let (world, faults) =
                    (world.clone(), Faults::new(at, Fault::Call(Box::new(stand_still))));
                let thread = std::thread::spawn(move || drop(world.run(&faults, setup)));
                // A run that never gets that far drops the sender.
                let _ = is_stuck.recv();
                zombies.lock().unwrap().push(Zombie(release, thread));
                continue;
            }
            2 => {
                let zombies = zombies.clone();
                Fault::Call(Box::new(move || wake(&zombies)))
            }
            3 => Fault::Torn,
            4 => Fault::FullDisk,
            _ => Fault::Fail { happens: random.bool(), crash: random.bool() },
        };
        failures += u64::from(world.run(&Faults::new(at, fault), setup).is_err());
    }
    wake(&zombies);
    world
        .run(&Faults::none(), Setup { real_time: false, drain: true, ..Setup::random(&mut random) })
        .unwrap_or_else(|error| panic!("seed {seed}: {error}"));

    let (mut tagged, mut totals) = (world.tagged.lock().unwrap(), world.totals.lock().unwrap());
    tagged.rows.sort_unstable();
    assert_eq!(
        tagged.rows.iter().map(|row| row.0).collect::<Vec<_>>(),
        Vec::from_iter(0..next),
        "seed {seed}"
    );
    let copies = BTreeSet::from_iter(world.copies.lock().unwrap().rows.clone());
    assert_eq!(Vec::from_iter(copies), tagged.rows, "seed {seed}");
    let mut expected = BTreeMap::new();
    for (id, tag) in &tagged.rows {
        let total = expected.entry(id / 10).or_insert((i64::from(id / 10 * 10), 0, 0));
        *total = (total.0, total.1 + 1, total.2 + u64::from(*tag));
    }
    totals.rows.sort_unstable();
    assert_eq!(totals.rows, Vec::from_iter(expected.into_values()), "seed {seed}");
    check_rolling(&world, &tagged.rows, seed);
    check_tiers(&world, &tagged.rows, seed);
    let left = (
        tagged.staged.len(),
        world.store.list("outbox").unwrap(),
        world.store.list("commits").unwrap().len(),
    );
    assert_eq!(left, (0, Vec::new(), 1), "seed {seed}: files are stranded");
    let commit =
        Checkpoint::in_store(&Session::new().unwrap(), world.store.clone()).unwrap().commit();
    let state_files = world.store.list("state").unwrap().len() as u64;
    assert_eq!(state_files, commit.state_files, "seed {seed}: state is stranded");
    failures
}

#[test]
fn no_schedule_of_faults_loses_or_repeats_a_row() {
    let setting = |name, default| std::env::var(name).map_or(default, |n| n.parse().unwrap());
    let (first, schedules) =
        (setting("PENSTOCK_SWEEP_FIRST", 0), setting("PENSTOCK_SWEEP_SCHEDULES", 120));
    // A schedule mostly waits for its threads, so several run at once.
    const LANES: usize = 4;
    let lane = |at| (first + at..first + schedules).step_by(LANES).map(schedule).sum::<u64>();
    let failures: u64 = std::thread::scope(|scope| {
        let lanes: [_; LANES] = std::array::from_fn(|at| scope.spawn(move || lane(at as u64)));
        lanes.map(|lane| lane.join().unwrap()).iter().sum()
    });
    assert!(failures > schedules, "only {failures} runs failed, so most faults were never reached");
}

#[test]
fn a_new_run_fences_one_that_commits_while_it_starts() {
    for at in 0..12 {
        let (store, input, sink) = (MemoryStore::new(), MemoryStream::new(), MemorySink::new());
        let sessions = [(); 2].map(|()| Session::new().unwrap());
        let start = |session: &Session, faults| {
            let rows = session.read_stream().source(input.clone()).load::<u8>().unwrap().distinct();
            let writer = rows.write_stream().sink(sink.clone());
            writer.checkpoint_store(Faulty(store.clone(), faults)).start().unwrap()
        };
        let older = start(&sessions[0], Faults::none());
        input.add([0]);
        older.process_all_available().unwrap();
        let (more, busy) = (input.clone(), older.clone());
        // So many that the state which the new run has begun to read is merged away.
        let commit_often = move || {
            for n in 1..12 {
                more.add([n]);
                let _ = busy.process_all_available();
            }
        };
        let newer = start(&sessions[1], Faults::new(at, Fault::Call(Box::new(commit_often))));
        input.add(0..13);
        newer.process_all_available().unwrap();
        assert_eq!(older.await_termination().unwrap_err().kind(), penstock::ErrorKind::Fenced);
        let mut rows = sink.rows();
        rows.sort_unstable();
        assert_eq!(rows, Vec::from_iter(0..13), "overtaken at operation {at}");
    }
}
