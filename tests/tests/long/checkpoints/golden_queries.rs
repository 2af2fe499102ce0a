//! A query for each kind of state that a checkpoint can hold. Their text may never change, since
//! the samples have it.

use std::fs;
use std::path::PathBuf;

use chrono::NaiveDate;
use penstock::connectors::Rate;
use penstock::prelude::*;
use penstock::storage::{LocalStore, Store};
use penstock::testing::ManualClock;
use penstock::{OutputMode, StreamingQuery};
use penstock_tests::checks::sorted;
use rust_decimal::Decimal;
use serde_json::{Value, json};
use uuid::Uuid;

const SINCE_FORMAT_1: [&str; 13] = [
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

const SINCE_FORMAT_2: [&str; 17] = [
    "real_types",
    "clock",
    "rate",
    "distinct_by_time",
    "over",
    "over_rows",
    "as_of",
    "as_of_latest",
    "in_time_order",
    "changing_totals",
    "changing_top",
    "changed_totals",
    "changed_top",
    "changed_distinct",
    "changed_join",
    "changed_lookup",
    "view",
];

/// Each query's name, and the first format that has a sample of it.
pub fn queries() -> impl Iterator<Item = (&'static str, u32)> {
    SINCE_FORMAT_1.map(|name| (name, 1)).into_iter().chain(SINCE_FORMAT_2.map(|name| (name, 2)))
}

/// What the clock says before the first batch. Each batch moves it by a second.
const START: Timestamp = Timestamp::from_secs(1000);

/// Sets timers of the clock that are due only after the sample was taken.
struct Remind;

impl Process for Remind {
    type Key = String;
    type In = (String, i64);
    type State = ();
    type Out = i64;
    type Timers = ClockTimers;

    fn on_row(&self, (_, n): (String, i64), cx: &mut Context<Self>) -> Result<(), BoxError> {
        if n < 10 {
            cx.set_clock_timer(START + millis(8000 + n as u64));
        }
        Ok(())
    }

    fn on_timer(&self, timer: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
        cx.emit(timer.time.as_millis());
        Ok(())
    }
}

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
pub enum Kind {
    Even,
    Odd(u8),
}

pub struct Job {
    pub folder: tempfile::TempDir,
    pub input: MemoryStream<(String, i64)>,
    pub sink: MemorySink<Value>,
    changes: MemorySink<Change<Value>>,
    view: View<String, (String, i64)>,
    clock: ManualClock,
}

impl Job {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("in")).unwrap();
        Self {
            folder,
            input: MemoryStream::new(),
            sink: MemorySink::new(),
            changes: MemorySink::new(),
            view: View::new(|(key, _): &(String, i64)| key.clone()),
            clock: ManualClock::new(START),
        }
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.folder.path().join("checkpoint")
    }

    pub fn add(&self, batch: i64) {
        let rows =
            (batch * 6..batch * 6 + 6).map(|n| (["a", "b", "é"][n as usize % 3].to_owned(), n));
        let lines: String = rows.clone().map(|row| format!("{}\n", json!(row))).collect();
        fs::write(self.folder.path().join(format!("in/{batch}.json")), lines).unwrap();
        self.input.add(rows);
        self.clock.advance(secs(1));
    }

    pub fn start(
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
            "real_types" => start!(
                Update,
                stream_query! {
                    from (_, n) in rows;
                    group by id = Uuid::from_u128(n as u128 % 2), day = NaiveDate::from_ymd_opt(2024, 2, 29),
                        rate = Decimal::new(150, 2);
                    aggregate total = sum(Decimal::new(n, 2)), mean = avg(Decimal::new(n, 1));
                }
            ),
            "clock" => start!(Append, rows.group_by(|row| row.0.clone()).process(Remind)),
            "rate" => {
                let rate = session.read_stream().source(Rate::per_second(3).partitions(2));
                start!(Append, rate.load()?)
            }
            "distinct_by_time" => start!(
                Append,
                stream_query! {
                    from (_, n) in rows; distinct by n % 3 within 10s;
                }
            ),
            "in_time_order" => {
                start!(Append, rows.group_by(|row| row.0.clone()).process_in_time_order(Tally))
            }
            _ => self.start_with_pages(session, name, store),
        }
    }

    /// These queries make 70 rows of each, so that their keys have pages.
    fn start_with_pages(
        &self,
        session: &Session,
        name: &str,
        store: impl Store,
    ) -> penstock::Result<StreamingQuery> {
        let rows = stream_query! {
            from (key, n) in session.read_stream().source(self.input.clone()).load::<(String, i64)>()?;
            for i in 0..70_i64;
            watermark Timestamp::from_millis(n * 1000 + i) delay 5s;
            select (key, n * 70 + i);
        };
        let table = stream_query! {
            from (key, n) in rows.clone();
            latest by n % 500 order by n delete if n % 7 == 0;
            select (key, n);
        };
        macro_rules! start {
            ($mode:ident, $sink:ident, $($clauses:tt)*) => {{
                let writer = stream_query! { $($clauses)* }.map(|row| json!(row)).write_stream();
                writer.output_mode($mode).sink(self.$sink.clone()).checkpoint_store(store).start()
            }};
        }
        match name {
            "over" => start! { Append, sink,
                from (key, n) in rows; window preceding(10s); group by key;
                over a = sum(n), b = count_distinct(n / 2), c = percentile(0.5)(n), d = lag(80)(n);
                where n % 70 == 0; select (n, a, b, c, d);
            },
            "over_rows" => start! { Append, sink,
                from (key, n) in rows; window preceding(200 rows); group by key; over a = min(n), b = collect(n);
                where n % 70 == 0; select (n, a, b.len());
            },
            "as_of" => start! { Append, sink,
                from (key, n) in rows.clone();
                left join (other, m) in rows.filter(|row| row.1 % 10 > 0) on key == other as of;
                where n % 70 == 0; select (n, m);
            },
            "as_of_latest" => start! { Append, sink,
                from (key, n) in rows; left join (other, m) in table on key == other as of;
                where n % 70 == 0; select (n, m);
            },
            "changing_totals" => start! { Changes, changes,
                from (key, n) in rows; window sliding(100s, every 1s); group by key; aggregate s = sum(n);
                where window.start.as_secs() % 50 == 0; select (key, window.start.as_secs(), s);
            },
            "changing_top" => start! { Changes, changes,
                from (key, n) in rows; top 2 by n desc per key;
            },
            "changed_totals" => start! { Changes, changes,
                from (key, n) in table; group by key;
                aggregate a = count(), b = sum(n), c = min(n), d = count_distinct(n / 2), e = percentile(0.5)(n);
            },
            "changed_top" => start! { Changes, changes,
                from (key, n) in table; top 2 by -n per key;
            },
            "changed_distinct" => start! { Changes, changes,
                from (_, n) in table; distinct by n / 200;
            },
            "changed_join" => start! { Changes, changes,
                from (key, n) in table; full join (other, m) in rows.filter(|row| row.1 == 3000) on key == other;
                aggregate a = count(), b = sum(n), c = sum(m);
            },
            "changed_lookup" => start! { Changes, changes,
                from (key, n) in table; join (other, m) in session.table_of([("a".to_owned(), 3_i64)]) on key == other;
                aggregate a = sum(n * m);
            },
            "view" => {
                let firsts = stream_query! { from (key, n) in rows; group by key; aggregate least = min(n); select (key, least); };
                let writer = firsts.write_stream().output_mode(Changes).sink(self.view.clone());
                writer.checkpoint_store(store).start()
            }
            _ => unreachable!("{name} is no query"),
        }
    }

    pub fn with_all_input() -> Self {
        let job = Self::new();
        (0..9).for_each(|batch| job.add(batch));
        job
    }

    pub fn store(&self) -> LocalStore {
        LocalStore::new(self.checkpoint())
    }

    /// The rows that the rest of the input gives.
    pub fn finish(&self, name: &str, store: impl Store) -> Vec<String> {
        self.start(&self.session(name, 3), name, store).unwrap().drain().unwrap();
        self.take_rows()
    }

    pub fn take_rows(&self) -> Vec<String> {
        let changes = self.changes.take().into_iter().map(|change| match change {
            Change::Insert(row) => json!({ "insert": row }),
            Change::Delete(row) => json!({ "delete": row }),
        });
        let shown = self.view.rows().into_iter().map(|row| json!(row));
        let rows = self.sink.take().into_iter().chain(changes).chain(shown);
        sorted(rows.map(|row| row.to_string()).collect())
    }

    /// The rows recorded for two of the queries depend on where their batches ended, as they do in Spark.
    pub fn session(&self, name: &str, workers: usize) -> Session {
        let session = Session::builder().workers(workers).clock(self.clock.clone());
        let goes_by_batch = matches!(name, "distinct_within" | "process");
        if goes_by_batch { session.spark_boundaries() } else { session }.build().unwrap()
    }
}
