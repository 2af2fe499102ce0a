//! What large state and a long life cost. Each prints one line of JSON.
//!
//! - `state spill [KEYS]` drops duplicates among that many keys, with 256 MiB for state and then with no limit.
//! - `state age [BATCHES]` compares a job after that many batches with one after a hundredth of them.

use std::fs;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use penstock::connector::{
    Backlog, Batch, Description, Ledger, Offset, Planner, Read, ReadContext, Reader, RowBuffer,
    Source, SourceContext, Split,
};
use penstock::connectors::Noop;
use penstock::monitor::QueryEvent;
use penstock::prelude::*;
use penstock::{Result, StreamingQuery};
use serde_json::json;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What a row would take in a file, which decides the size of a batch.
const ROW_BYTES: u64 = 100;
const SPLIT_ROWS: u64 = 10_000;

/// The rows `.0` up to `.1`. Each is a new UUID, but every eleventh repeats any earlier one.
struct Ids(u64, u64);

impl Source<Text> for Ids {
    fn describe(&self) -> Description {
        Description::new("ids", "")
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        let left = Ids(cx.start()?.unwrap_or(self.0), self.1);
        Ok(Box::new(Batches { left, rows: cx.max_batch_bytes() / ROW_BYTES }))
    }

    fn open(&self, split: &Split, _: &ReadContext<'_>) -> Result<Box<dyn Reader<Text>>> {
        split.spec().map(|(start, end)| Box::new(Ids(start, end)) as _)
    }
}

struct Batches {
    left: Ids,
    rows: u64,
}

impl Planner for Batches {
    fn plan(&mut self, _: &mut Ledger) -> Result<Option<Batch>> {
        let (start, end) = (self.left.0, self.left.1.min(self.left.0 + self.rows));
        self.left.0 = end;
        let split = |first: u64| {
            Ok(Split::new("0", &(first, end.min(first + SPLIT_ROWS)))?
                .sized(SPLIT_ROWS * ROW_BYTES))
        };
        let splits = (start..end).step_by(SPLIT_ROWS as usize).map(split).collect::<Result<_>>()?;
        Ok((start < end).then(|| Batch::new(splits, Backlog::None)))
    }

    fn offset(&self) -> Result<Offset> {
        Offset::new(&self.left.0)
    }

    fn freeze(&mut self, _: &mut Ledger) -> Result<()> {
        Ok(())
    }
}

impl Reader<Text> for Ids {
    fn read(&mut self, out: &mut RowBuffer<'_, Text>) -> Result<Read> {
        while self.0 < self.1 && !out.is_full() {
            let fresh = self.0 - self.0 / 11;
            let repeated = || fastrand::Rng::with_seed(self.0).u64(..fresh);
            let number = if self.0 % 11 == 10 { repeated() } else { fresh };
            let id = uuid::Uuid::from_u128(fastrand::Rng::with_seed(number).u128(..));
            out.push(
                self.0,
                ROW_BYTES as usize,
                (&*id.hyphenated().encode_lower(&mut [0; 36])).into(),
            );
            self.0 += 1;
        }
        Ok(if self.0 < self.1 { Read::More } else { Read::Done })
    }
}

fn dedup(keys: u64, memory: u64) -> Result<f64, BoxError> {
    let (session, folder) =
        (Session::builder().state_memory(memory).build()?, tempfile::tempdir()?);
    let (written, counts) = std::sync::mpsc::channel();
    session.streams().add_listener(move |event| {
        if let QueryEvent::Progress(batch) = event {
            let _ = written.send(batch.sink.num_output_rows);
        }
    });
    let (start, rows) = (Instant::now(), keys + keys / 10);
    let ids = session.read_stream().source(Ids(0, rows)).load()?.distinct();
    let writer = ids.write_stream().sink(Noop).checkpoint_location(&folder);
    writer.trigger(Trigger::available_now()).start()?.await_termination()?;
    match counts.try_iter().sum::<u64>() {
        written if written == keys => Ok(rows as f64 / start.elapsed().as_secs_f64()),
        written => Err(format!("{written} of {keys} keys were written").into()),
    }
}

fn peak_mib() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
    kib.parse::<u64>().ok().map(|kib| kib / 1024)
}

fn spill(keys: u64) -> Result<(), BoxError> {
    let (spilling, peak) = (dedup(keys, 256 << 20)?, peak_mib());
    let in_memory = dedup(keys, u64::MAX)?;
    let line = json!({
        "keys": keys,
        "spilling": { "rows_per_s": spilling.round(), "peak_mib": peak },
        "in_memory": { "rows_per_s": in_memory.round(), "peak_mib": peak_mib() },
        "speed_ratio": spilling / in_memory,
    });
    println!("{line}");
    Ok(())
}

fn start_counting(session: &Session, root: &Path) -> Result<StreamingQuery> {
    let files = Files::json(root.join("in")).delete_when_read();
    let writer = stream_query! {
        from (id, second) in session.read_stream().source(files).load::<(u64, i64)>()?;
        watermark Timestamp::from_secs(second) delay 1min;
        distinct by id within watermark;
        window tumbling(10s);
        group by user = id % 7;
        aggregate n = count();
        into Noop;
        checkpoint root.join("checkpoint");
    };
    writer.start()
}

fn size(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}

/// A job that is given one file a batch.
struct Counting {
    root: tempfile::TempDir,
    query: StreamingQuery,
    batches: u64,
    commits: Vec<Duration>,
    restarts: Vec<Duration>,
    bytes: u64,
}

impl Counting {
    fn after(session: &Session, batches: u64) -> Result<Self> {
        let root = tempfile::tempdir()?;
        fs::create_dir(root.path().join("in"))?;
        let (query, (commits, restarts)) =
            (start_counting(session, root.path())?, Default::default());
        let mut job = Self { root, query, batches: 0, commits, restarts, bytes: 0 };
        (0..batches).try_for_each(|_| job.batch().map(drop)).map(|()| job)
    }

    /// Gives the time from a file's arrival until its batch is committed and published.
    fn batch(&mut self) -> Result<Duration> {
        let (input, batch) = (self.root.path().join("in"), self.batches);
        let rows: String = (0..20).map(|n| format!("[{},{batch}]\n", batch * 19 + n)).collect();
        fs::write(input.join(".next"), rows)?;
        let start = Instant::now();
        fs::rename(input.join(".next"), input.join(format!("{batch}.json")))?;
        self.batches += 1;
        self.query.process_all_available().map(|()| start.elapsed())
    }

    fn sample(&mut self, session: &Session, restart: bool) -> Result<()> {
        let commit = self.batch()?;
        self.commits.push(commit);
        self.bytes += size(&self.root.path().join("checkpoint"));
        if restart {
            self.query.stop()?;
            let start = Instant::now();
            self.query = start_counting(session, self.root.path())?;
            self.restarts.push(start.elapsed());
        }
        Ok(())
    }
}

fn age(batches: u64) -> Result<(), BoxError> {
    /// Each figure is taken over this many batches, so that it spans many merges.
    const SAMPLES: u64 = 200;
    let session = Session::builder().no_data_batches(penstock::NoDataBatches::Always).build()?;
    let mut jobs = [Counting::after(&session, batches / 100)?, Counting::after(&session, batches)?];
    // They take turns, so that both meet the same disk. The restarts come last, as they reset a run.
    for sample in 0..SAMPLES {
        jobs.iter_mut().try_for_each(|job| job.sample(&session, sample >= SAMPLES * 9 / 10))?;
    }
    jobs.iter().try_for_each(|job| job.query.stop())?;
    let [young, old] =
        jobs.map(|job| [median(job.commits), median(job.restarts), (job.bytes / SAMPLES) as f64]);
    let figure =
        |at: usize| json!({ "young": young[at], "old": old[at], "ratio": old[at] / young[at] });
    println!(
        "{}",
        json!({ "batches": batches, "commit_ms": figure(0), "restart_ms": figure(1), "bytes": figure(2) })
    );
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let count = arguments.get(1).map(|count| count.parse::<u64>().ok());
    penstock_tests::exit(match (arguments.first().map(String::as_str), count, arguments.len()) {
        (Some("spill"), None | Some(Some(_)), ..3) => spill(count.flatten().unwrap_or(50_000_000)),
        (Some("age"), None | Some(Some(200..)), ..3) => age(count.flatten().unwrap_or(100_000)),
        _ => Err("usage: state spill [KEYS], or state age [BATCHES]".into()),
    })
}
