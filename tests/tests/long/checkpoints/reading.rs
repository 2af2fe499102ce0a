//! Reading a checkpoint, and checking an edit against one, while its query runs.

use penstock::inspect::Checkpoint;
use penstock::prelude::*;
use penstock::{Data, StreamingQuery};
use tempfile::TempDir;

use super::golden_queries::Tally;

type Rows = Dataset<(String, i64), Stream<Watermarked>>;

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_secs(seconds)
}

fn rows(session: &Session) -> Rows {
    let input = MemoryStream::new();
    input.add([("a", 1), ("a", 12), ("a", 14), ("b", 3)].map(|(key, n)| (key.to_owned(), n)));
    session
        .read_stream()
        .source(input)
        .load()
        .unwrap()
        .name("in")
        .watermark(|row| at(row.1), mins(1))
}

/// A query that is still running, with a stateful step of each kind.
fn running(session: &Session) -> (TempDir, StreamingQuery) {
    let (folder, rows) = (tempfile::tempdir().unwrap(), rows(session));
    let sums = stream_query! {
        from (key, n) in rows.clone();
        window tumbling(10s);
        group by key;
        aggregate rows = count(), total = sum(n), low = min(n), even = sum(n) if n % 2 == 0;
        name "sums";
        select total;
    };
    let pairs = stream_query! {
        from (key, n) in rows.clone();
        window tumbling(10s);
        join (other, _) in rows.clone().filter(|row| row.1 == 3) on key == other within window;
        name "pairs";
        select n;
    };
    let keyed = || rows.clone().group_by(|row| row.0.clone());
    let writer = sums.write_stream().sink(MemorySink::new()).also(pairs, Append, MemorySink::new());
    let writer = writer.also(keyed().distinct().name("seen"), Append, MemorySink::new());
    let writer = writer.also(keyed().process(Tally).name("tally"), Append, MemorySink::new());
    let query = writer.checkpoint_location(&folder).start().unwrap();
    query.process_all_available().unwrap();
    (folder, query)
}

fn sorted<T: Data + Ord>(rows: penstock::Result<Dataset<T, Static>>) -> Vec<T> {
    let mut rows = rows.unwrap().collect().unwrap();
    rows.sort();
    rows
}

#[test]
fn the_commit_gives_offsets_and_sizes() {
    let session = Session::new().unwrap();
    let (folder, query) = running(&session);
    let checkpoint = Checkpoint::open(&session, &folder).unwrap();
    let (commit, progress) = (checkpoint.commit(), query.last_progress().unwrap());
    assert_eq!((&*commit.query_id, commit.batches), (query.id(), progress.batch_id + 1));
    assert_eq!(commit.offsets["in"], progress.sources[0].end_offset);
    assert_eq!(commit.watermark, Some(at(14 - 60)));
    let steps = checkpoint.steps().unwrap();
    let entries: Vec<_> = steps.iter().map(|step| (&*step.name, step.entries)).collect();
    assert_eq!(entries, [("in", 0), ("pairs", 3), ("seen", 2), ("sums", 2), ("tally", 2)]);
    assert!((1..commit.state_bytes).contains(&steps.iter().map(|step| step.bytes).sum()));
}

#[test]
fn each_kind_of_state_reads_as_typed_rows() {
    #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    struct Sums {
        rows: i64,
        low: Option<i64>,
        even: Option<i64>,
    }
    let session = Session::new().unwrap();
    let (folder, _query) = running(&session);
    let checkpoint = Checkpoint::open(&session, &folder).unwrap();
    assert_eq!(sorted(checkpoint.distinct_keys::<String>("seen")), ["a", "b"]);
    let tallies = sorted(checkpoint.process_state::<String, i64>("tally"));
    assert_eq!(tallies, [("a".into(), 27), ("b".into(), 3)]);

    let sums = sorted(checkpoint.aggregate_state::<String, Sums>("sums"));
    let sums =
        sums.iter().map(|(key, window, s)| (&**key, window.unwrap().start, s.rows, s.low, s.even));
    let expected = [
        ("a", at(0), 1, Some(1), None),
        ("a", at(10), 2, Some(12), Some(26)),
        ("b", at(0), 1, Some(3), None),
    ];
    assert_eq!(Vec::from_iter(sums), expected);

    let stored = sorted(checkpoint.join_rows::<String, i64, ()>("pairs"));
    assert_eq!(
        stored[2..],
        [
            ("a".into(), at(14), Some(14), None),
            ("b".into(), at(3), None, Some(())),
            ("b".into(), at(3), Some(3), None)
        ]
    );
}

#[test]
fn a_wrong_place_name_kind_or_type_is_an_error() {
    let session = Session::new().unwrap();
    let (folder, _query) = running(&session);
    let checkpoint = Checkpoint::open(&session, &folder).unwrap();
    let nowhere = folder.path().join("nowhere");
    let wrong_type = checkpoint.process_state::<String, bool>("tally").unwrap();
    for (outcome, expected) in [
        (Checkpoint::open(&session, &nowhere).map(drop), "there is no checkpoint at"),
        (checkpoint.distinct_keys::<String>("x").map(drop), "its steps are: in, pairs, seen"),
        (checkpoint.distinct_keys::<String>("sums").map(drop), "is aggregate, and not distinct"),
        (checkpoint.distinct_keys::<u8>("seen").map(drop), "is string, and not u8"),
        (wrong_type.collect().map(drop), "the state of step `tally` is not of this type"),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert!(!nowhere.exists());
}

#[test]
fn check_resumable_answers_as_start_does_and_leaves_the_query_running() {
    let session = Session::new().unwrap();
    let (folder, query) = running(&session);
    macro_rules! edited {
        ($name:ident = $of:ident) => {
            stream_query! {
                from (key, n) in rows(&session);
                window tumbling(10s);
                group by key;
                aggregate $name = $of(n);
                name "sums";
                into MemorySink::new();
            }
            .drop_unclaimed_state()
        };
    }
    let refusal = |outcome: penstock::Result<()>| outcome.err().map(|error| error.to_string());
    let check = |writer: &dyn Fn() -> penstock::Result<()>| refusal(writer());
    let swapped = check(&|| edited!(low = max).check_resumable(&folder));
    assert!(swapped.as_ref().unwrap().contains("aggregate low was min, and is now max"));
    query.process_all_available().unwrap();
    query.stop().unwrap();

    let valueless = check(&|| edited!(high = max).check_resumable(&folder));
    assert!(valueless.as_ref().unwrap().contains("`high` has no value"));
    assert_eq!(check(&|| edited!(low = min).check_resumable(&folder)), None);
    assert_eq!(check(&|| edited!(low = max).checkpoint_location(&folder).start()?.stop()), swapped);
    assert_eq!(
        check(&|| edited!(high = max).checkpoint_location(&folder).start()?.stop()),
        valueless
    );
    assert_eq!(check(&|| edited!(low = min).checkpoint_location(&folder).start()?.stop()), None);
}
