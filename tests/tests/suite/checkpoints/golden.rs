//! Checkpoints that a release has written must resume in every later one.
//!
//! `data/checkpoints/format-N` has a checkpoint for each query here, taken halfway through its
//! input, and the rows that were then still to come. `unpublished` is what a crash just after a
//! commit left. None may ever be changed. The ignored tests write those that a new query or a new
//! format lacks.

use std::fs;
use std::path::{Path, PathBuf};

use penstock::prelude::*;
use penstock::storage::{LocalStore, MemoryStore, Store};
use penstock::{OutputMode, StreamingQuery};
use serde_json::{Value, json};

use super::faults::{Fault, Faults, Faulty};
use crate::support::data;

const FORMATS: [&str; 1] = ["format-1"];
const QUERIES: [&str; 13] = [
    "totals",
    "sliding",
    "sessions",
    "calendar",
    "top",
    "distinct",
    "distinct_within",
    "join_range",
    "join_window",
    "process",
    "limit",
    "files",
    "as_key",
];

/// Keeps each kind of state and timer.
pub struct Tally;

impl Process for Tally {
    type Key = String;
    type In = (String, i64);
    type State = i64;
    type Out = String;
    type Timers = EventTimers;

    fn on_row(&self, (_, n): (String, i64), cx: &mut Context<Self>) -> Result<(), BoxError> {
        *cx.state() += n;
        cx.list("all").push(&n)?;
        cx.map::<i64, i64>("last").insert(&(n % 4), &n)?;
        cx.set_timer(Timestamp::from_secs(n + 7));
        cx.expire_at(Timestamp::from_secs(n + 1000));
        Ok(())
    }

    fn on_timer(&self, timer: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let (sum, all) = (*cx.state(), cx.list::<i64>("all").items()?);
        let last = cx.map::<i64, i64>("last").entries()?;
        cx.emit(format!("{} {sum} {all:?} {last:?}", timer.time.as_secs()));
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
enum Kind {
    Even,
    Odd(u8),
}

struct Job {
    folder: tempfile::TempDir,
    input: MemoryStream<(String, i64)>,
    sink: MemorySink<Value>,
}

impl Job {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("in")).unwrap();
        Self { folder, input: MemoryStream::new(), sink: MemorySink::new() }
    }

    fn checkpoint(&self) -> PathBuf {
        self.folder.path().join("checkpoint")
    }

    fn add(&self, batch: i64) {
        let rows =
            (batch * 6..batch * 6 + 6).map(|n| (["a", "b", "é"][n as usize % 3].to_owned(), n));
        let lines: String = rows.clone().map(|row| format!("{}\n", json!(row))).collect();
        fs::write(self.folder.path().join(format!("in/{batch}.json")), lines).unwrap();
        self.input.add(rows);
    }

    fn start(
        &self,
        session: &Session,
        name: &str,
        store: impl Store,
    ) -> penstock::Result<StreamingQuery> {
        let rows = session.read_stream().source(self.input.clone()).load().unwrap();
        let rows = rows.watermark(|row: &(String, i64)| Timestamp::from_secs(row.1), secs(5));
        macro_rules! start {
            ($mode:ident, $rows:expr) => {{
                let writer =
                    $rows.map(|row| json!(row)).write_stream().output_mode(OutputMode::$mode);
                writer.sink(self.sink.clone()).checkpoint_store(store).start()
            }};
        }
        match name {
            "totals" => start!(
                Update,
                stream_query! {
                    from (key, n) in rows;
                    group by key, kind = if n % 2 == 0 { Kind::Even } else { Kind::Odd(1) }, none = None::<bool>;
                    aggregate a = count(), b = sum(n), c = avg(n), d = min(n), e = max(n as f64), f = min_by(n, -n),
                        g = max_by(n, -n), h = first(n), i = last(n), j = collect(n), k = count_distinct(n / 12),
                        l = approx_count_distinct(n), m = percentile(0.5)(n), o = approx_percentile(1.0)(n),
                        p = variance(n), q = stddev(n), r = min(Timestamp::from_secs(n));
                    select (key, kind, (a, b, c, d, e, f, g, h, i, j), (k, l, m, o, r), [p, q].map(|x| x.map(f64::round)));
                }
            ),
            "sliding" => start!(
                Append,
                stream_query! {
                    from (key, n) in rows; window sliding(12s, every 4s); group by key; aggregate s = sum(n);
                }
            ),
            "sessions" => start!(
                Append,
                stream_query! {
                    from (key, n) in rows; window session(4s); group by key; aggregate s = sum(n);
                }
            ),
            "calendar" => start!(
                Append,
                stream_query! {
                    from (_, n) in rows; window calendar(Day, "UTC"); aggregate s = sum(n);
                }
            ),
            "top" => start!(
                Append,
                stream_query! {
                    from (key, n) in rows; window tumbling(40s); top 2 by n per key;
                }
            ),
            "distinct" => {
                start!(Append, stream_query! { from (_, n) in rows; distinct by n % 50; })
            }
            "distinct_within" => start!(
                Append,
                stream_query! {
                    from (_, n) in rows; distinct by n % 20 within 30s;
                }
            ),
            "join_range" => start!(
                Append,
                stream_query! {
                    from (key, n) in rows.clone();
                    full join (other, m) in rows.filter(|row| row.1 % 5 == 0) on key == other within 1s..=9s;
                    select (n, m);
                }
            ),
            "join_window" => start!(
                Append,
                stream_query! {
                    from (key, n) in rows.clone();
                    window tumbling(10s);
                    join (other, m) in rows on key == other within window;
                    select (n, m);
                }
            ),
            "process" => start!(Append, rows.group_by(|row| row.0.clone()).process(Tally)),
            "as_key" => start!(
                Update,
                stream_query! {
                    from (key, n) in rows; group by path = AsKey(PathBuf::from(key + "//a/")); aggregate s = sum(n);
                }
            ),
            "limit" => start!(Append, rows.limit(50)),
            "files" => {
                let files =
                    session.read_stream().source(Files::json(self.folder.path().join("in")));
                start!(Append, files.load::<(String, i64)>().unwrap())
            }
            _ => unreachable!("{name} is no query"),
        }
    }

    fn with_all_input() -> Self {
        let job = Self::new();
        (0..9).for_each(|batch| job.add(batch));
        job
    }

    fn store(&self) -> LocalStore {
        LocalStore::new(self.checkpoint())
    }

    /// The rows that the rest of the input gives.
    fn finish(&self, name: &str, store: impl Store) -> Vec<String> {
        let session = session_for(name, 3);
        self.start(&session, name, store).unwrap().drain().unwrap();
        let mut rows: Vec<_> = self.sink.take().iter().map(Value::to_string).collect();
        rows.sort();
        rows
    }
}

/// The rows recorded for two of the queries depend on where their batches ended, as they do in Spark.
fn session_for(name: &str, workers: usize) -> Session {
    let session = Session::builder().workers(workers);
    let goes_by_batch = matches!(name, "distinct_within" | "process");
    if goes_by_batch { session.spark_boundaries() } else { session }.build().unwrap()
}

/// A copy of a checkpoint, which spares the test the time of syncing files.
pub fn in_memory(folder: &Path) -> MemoryStore {
    let (from, to) = (LocalStore::new(folder), MemoryStore::new());
    let paths = ["commits", "state"].into_iter().flat_map(|folder| {
        from.list(folder).unwrap().into_iter().map(move |name| format!("{folder}/{name}"))
    });
    for path in paths.chain(["metadata".to_owned()]) {
        to.put_if_absent(&path, &[&from.get(&path).unwrap().unwrap()]).unwrap();
    }
    to
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy(&entry.path(), &target);
        } else if entry.file_name() != "lock" {
            fs::write(target, fs::read(entry.path()).unwrap()).unwrap();
        }
    }
}

#[test]
fn every_golden_checkpoint_resumes() {
    for (format, name) in FORMATS.iter().flat_map(|format| QUERIES.map(|name| (format, name))) {
        let golden = data("checkpoints").join(format).join(name);
        let expected = fs::read_to_string(golden.join("rest.jsonl")).unwrap();
        let job = Job::with_all_input();
        copy(&golden.join("checkpoint"), &job.checkpoint());
        let rest = job.finish(name, job.store());
        assert_eq!(rest, Vec::from_iter(expected.lines()), "{format}/{name}");
    }
}

#[test]
fn distinct_within_goes_by_the_times_of_the_rows_that_a_golden_kept() {
    let (job, session) = (Job::new(), Session::new().unwrap());
    (0..7).for_each(|batch| job.add(batch));
    // The golden has kept 18 and 19, as the keys 18 and 19. It runs with a watermark of 36.
    job.input.add([38, 39, 58].map(|n| (String::new(), n)));
    let golden = in_memory(&data("checkpoints/format-1/distinct_within/checkpoint"));
    job.start(&session, "distinct_within", golden).unwrap().drain().unwrap();
    assert_eq!(job.sink.rows(), [json!(58)]);
}

/// The first run after an upgrade crashes at each of its operations on the checkpoint in turn,
/// until it has saved its state in the present format and has stopped.
#[test]
fn every_golden_checkpoint_resumes_after_a_crash_in_its_migration() {
    for (format, name) in FORMATS.iter().flat_map(|format| QUERIES.map(|name| (format, name))) {
        let session = session_for(name, 2);
        let golden = data("checkpoints").join(format).join(name);
        let expected = fs::read_to_string(golden.join("rest.jsonl")).unwrap();
        for at in 0.. {
            let (job, store) = (Job::with_all_input(), in_memory(&golden.join("checkpoint")));
            // An operation that does not happen leaves what the one before it left.
            let faults = Faults::new(at, Fault::Fail { happens: true, crash: true });
            let query = job.start(&session, name, Faulty(store.clone(), faults));
            let outcome = query.and_then(|query| query.process_all_available().and(query.stop()));
            assert_eq!(
                job.finish(name, store),
                Vec::from_iter(expected.lines()),
                "{format}/{name} at {at}"
            );
            if outcome.is_ok() {
                assert!(at > 10, "{name} has had only {at} crashes");
                break;
            }
        }
    }
}

#[test]
#[ignore = "it writes to the repository"]
fn write_missing_golden_checkpoints() {
    for name in QUERIES {
        let golden = data("checkpoints").join(FORMATS[FORMATS.len() - 1]).join(name);
        if golden.exists() {
            continue;
        }
        let (job, session) = (Job::new(), session_for(name, 2));
        let query = job.start(&session, name, job.store()).unwrap();
        for batch in 0..7 {
            job.add(batch);
            query.process_all_available().unwrap();
        }
        query.stop().unwrap();
        job.sink.take();
        copy(&job.checkpoint(), &golden.join("checkpoint"));
        let fresh = Job::new();
        (7..9).for_each(|batch| [&job, &fresh].iter().for_each(|job| job.add(batch)));
        let rest = job.finish(name, job.store());
        assert!(
            name == "files" || rest != fresh.finish(name, fresh.store()),
            "{name} needs no state"
        );
        fs::write(golden.join("rest.jsonl"), rest.join("\n") + "\n").unwrap();
    }
}

type Staged = (String, Timestamp, Option<Kind>);

fn staged_row((key, n): (String, i64)) -> Staged {
    (key, Timestamp::from_secs(n), (n % 2 == 1).then_some(Kind::Odd(n as u8)))
}

/// Runs the job's input into `each`, whose rows wait in the outbox, and into files, which wait in their folder.
fn run_two_outputs(
    job: &Job,
    each: impl FnMut(Vec<Staged>, u64) -> Result<(), BoxError> + Send + 'static,
) -> penstock::Result<()> {
    let session = Session::builder().workers(1).build()?;
    let rows = session.read_stream().source(job.input.clone()).load::<(String, i64)>()?;
    let writer = rows.clone().map(staged_row).write_stream().sink(foreach_batch(each));
    let writer = writer.also(rows, Append, Files::json(job.folder.path().join("out")));
    let writer = writer.checkpoint_location(job.checkpoint()).trigger(Trigger::available_now());
    writer.start()?.await_termination()
}

#[test]
fn what_a_golden_crash_left_staged_is_published() {
    for format in FORMATS {
        let (job, (sender, batches)) = (Job::new(), std::sync::mpsc::channel());
        copy(&data("checkpoints").join(format).join("unpublished"), job.folder.path());
        (0..2).for_each(|batch| job.add(batch));
        run_two_outputs(&job, move |rows, id| Ok(sender.send((id, rows))?)).unwrap();

        let session = Session::new().unwrap();
        let [input, output] = ["in", "out"].map(|name| {
            let files = session.read().source(Files::json(job.folder.path().join(name)));
            files.load::<(String, i64)>().unwrap().collect().unwrap()
        });
        assert_eq!((output.len(), &output), (12, &input), "{format}");
        let second = input[6..].iter().cloned().map(staged_row).collect();
        assert_eq!(Vec::from_iter(batches.try_iter()), [(1, second)], "{format}");
    }
}

#[test]
#[ignore = "it writes to the repository"]
fn write_missing_golden_crash() {
    let (golden, job) =
        (data("checkpoints").join(FORMATS[FORMATS.len() - 1]).join("unpublished"), Job::new());
    if !golden.exists() {
        job.add(0);
        run_two_outputs(&job, |_, _| Ok(())).unwrap();
        job.add(1);
        run_two_outputs(&job, |_, _| Err("a crash after the commit".into())).unwrap_err();
        for name in ["checkpoint", "out"] {
            copy(&job.folder.path().join(name), &golden.join(name));
        }
    }
}
