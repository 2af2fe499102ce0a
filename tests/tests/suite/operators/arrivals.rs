//! Random ways for one input, in order of time, to reach a query: cut into files or partitions, live
//! or as a backlog, under either execution, in one process or two, with restarts.

use std::fmt::Write;
use std::path::Path;

use fastrand::Rng;
use penstock::connector::TimeOrder;
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{Cluster, StreamingQuery};
use penstock_tests::fleet::addresses;

use super::chains::Chain;
use super::model::Event;
use super::rig::counted;
use crate::topic::Topic;

/// Writes a file under another name first, as a writer should.
pub fn write(folder: &Path, name: &str, rows: &[impl Serialize]) {
    let line = |mut text: String, row| {
        writeln!(text, "{}", serde_json::json!(row)).unwrap();
        text
    };
    std::fs::write(folder.join(".new"), rows.iter().fold(String::new(), line)).unwrap();
    std::fs::rename(folder.join(".new"), folder.join(name)).unwrap();
}

/// Where the rows are put.
enum Place {
    /// Each host writes a file in each round.
    Files(tempfile::TempDir),
    /// Each host has a partition.
    Topic(Topic<Event>),
}

pub struct Arrival {
    rng: Rng,
    place: Place,
    hosts: usize,
    /// Each key has one host, whose files are named in order. A key's rows are then read in order.
    pub keeps_keys_in_order: bool,
    /// The query catches up after each round, and not only after the last.
    is_live: bool,
    row_bytes: usize,
    store: MemoryStore,
    sink: MemorySink<Event>,
}

/// Makes the query's result of its rows.
pub type Steps<'a> = dyn Fn(&Session, Dataset<Event>) -> Chain + Sync + 'a;

/// The query in each of its processes.
struct Running {
    queries: Vec<StreamingQuery>,
    _sessions: Vec<Session>,
}

impl Running {
    fn end(self, end: fn(&StreamingQuery) -> penstock::Result<()>) {
        end(&self.queries[0]).unwrap();
        self.queries.iter().for_each(|query| query.await_termination().unwrap());
        assert_eq!(counted(&self.queries[0], |step| step.late), 0);
    }
}

impl Arrival {
    pub fn new(mut rng: Rng) -> Self {
        // Heavy rows make batches of many ticks, within which the watermark moves.
        let (hosts, row_bytes) = (rng.usize(1..=3), [200, 400 << 10][rng.usize(..2)]);
        let topic = Topic::new(hosts).weighing(row_bytes);
        let topic = topic.in_splits_of(rng.bool().then(|| rng.usize(1..5)));
        let place = match rng.u8(..5) {
            0 | 1 => Place::Files(tempfile::tempdir().unwrap()),
            2 => Place::Topic(topic.continuous(false).in_time_order(TimeOrder::BySplit)),
            _ => Place::Topic(topic.continuous(rng.bool())),
        };
        let row_bytes = if matches!(place, Place::Files(_)) { 60 } else { row_bytes };
        Self {
            place,
            hosts,
            keeps_keys_in_order: rng.bool(),
            is_live: rng.bool(),
            row_bytes,
            store: MemoryStore::new(),
            sink: MemorySink::new(),
            rng,
        }
    }

    /// Feeds `events` to the query in rounds, drains it, and gives its rows.
    pub fn run(mut self, mut events: &[Event], steps: &Steps<'_>) -> Vec<Event> {
        let mut running = None::<Running>;
        for round in 0.. {
            let Some(rows) = events.split_off(..self.rng.usize(1..40).min(events.len().max(1)))
            else {
                break;
            };
            // One host's rows may be read before another's have been put, which breaks the promise.
            if let Some(running) = running.take_if(|_| self.hosts > 1 || self.rng.bool()) {
                running.end(StreamingQuery::stop);
            }
            self.put(round, rows);
            if self.is_live {
                let running = running.get_or_insert_with(|| self.start(steps));
                running.queries[0].process_all_available().unwrap();
            }
        }
        if !self.is_live {
            // A run is stopped somewhere in the backlog.
            let running = self.start(steps);
            let mut batches =
                futures::executor::block_on_stream(running.queries[0].progress_stream());
            if running.queries[0].recent_progress().is_empty() && self.rng.bool() {
                batches.next();
            }
            running.end(StreamingQuery::stop);
        }
        running.unwrap_or_else(|| self.start(steps)).end(StreamingQuery::drain);
        self.sink.rows()
    }

    fn put(&mut self, round: usize, events: &[Event]) {
        let mut by_host = vec![Vec::new(); self.hosts];
        for event in events {
            let host = if self.keeps_keys_in_order { event.key.len() } else { self.rng.usize(..) };
            by_host[host % self.hosts].push(event.clone());
        }
        for (host, events) in by_host.into_iter().enumerate() {
            let number = if self.keeps_keys_in_order { round } else { self.rng.usize(..) };
            match &self.place {
                Place::Files(folder) => {
                    write(folder.path(), &format!("{host}-{number}.json"), &events)
                }
                Place::Topic(topic) => topic.add(host, events),
            }
        }
    }

    fn start(&mut self, steps: &Steps<'_>) -> Running {
        let processes = if self.rng.u8(..12) == 0 { 2 } else { 1 };
        let (peers, workers) = (addresses(processes), self.rng.usize(1..=4));
        let batch_bytes = self.row_bytes * [3, 30, 200][self.rng.usize(..3)];
        let state_memory = [0, 1 << 30, 1 << 30][self.rng.usize(..3)];
        let session = |process| {
            let builder = Session::builder().workers(workers).state_memory(state_memory);
            let builder = builder.max_batch_bytes(batch_bytes as u64);
            let cluster = Cluster::new(&peers, process, "known to the test alone");
            let cluster = cluster.peer_timeout(secs(60)).connect_timeout(secs(120));
            if processes > 1 { builder.cluster(cluster) } else { builder }.build().unwrap()
        };
        let sessions: Vec<_> = (0..processes).map(session).collect();
        let is_real_time = self.rng.u8(..4) == 0;
        let start_in = |session: &Session| {
            let rows = match &self.place {
                Place::Files(folder) => {
                    session.read_stream().source(Files::json(folder.path())).load()
                }
                Place::Topic(topic) => session.read_stream().source(topic.clone()).load(),
            };
            let writer = steps(session, rows.unwrap()).write_stream().sink(self.sink.clone());
            let writer = writer.checkpoint_store(self.store.clone());
            match is_real_time {
                true => writer.trigger(Trigger::real_time(millis(2))).start().unwrap(),
                false => writer.start().unwrap(),
            }
        };
        // Each process waits for the other to start.
        let queries = std::thread::scope(|scope| {
            let threads = Vec::from_iter(sessions.iter().map(|one| scope.spawn(|| start_in(one))));
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        Running { queries, _sessions: sessions }
    }
}
