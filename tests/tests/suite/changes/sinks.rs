//! The sinks that take changes and need no server.

use std::fs;

use penstock::prelude::*;
use penstock::shape::Changing;
use penstock::storage::MemoryStore;
use penstock::{OutputMode, StreamingQuery};
use penstock_tests::checks::{assert_mentions, sorted};

type Outcome<T = ()> = Result<T, BoxError>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Record)]
pub struct Stock {
    pub item: char,
    pub left: i64,
}

pub fn stock(item: char, left: i64) -> Stock {
    Stock { item, left }
}

/// The latest stock of each item that has any.
pub fn in_stock(
    session: &Session,
    input: &MemoryStream<Stock>,
) -> Dataset<Stock, Stream<Untimed, Unbounded, Changing>> {
    let updates = session.read_stream().source(input.clone()).load::<Stock>().unwrap();
    stream_query! { from s in updates; latest by s.item delete if s.left == 0; }
}

fn feed(
    query: &StreamingQuery,
    input: &MemoryStream<Stock>,
    rows: &[(char, i64)],
) -> penstock::Result<()> {
    input.add(rows.iter().map(|(item, left)| stock(*item, *left)));
    query.process_all_available()
}

#[test]
fn a_view_is_full_again_when_start_returns() -> Outcome {
    let (input, store) = (MemoryStream::new(), MemoryStore::new());
    let start = |workers| -> Outcome<_> {
        let session = Session::builder().workers(workers).state_memory(0).build()?;
        let view = View::new(|stock: &Stock| stock.item);
        let writer =
            in_stock(&session, &input).write_stream().output_mode(Changes).sink(view.clone());
        Ok((writer.checkpoint_store(store.clone()).start()?, view, session))
    };
    let (query, view, _session) = start(1)?;
    feed(&query, &input, &[('a', 1), ('b', 2), ('c', 3)])?;
    feed(&query, &input, &[('a', 5), ('b', 0)])?;
    assert_eq!((view.get(&'a'), view.get(&'b'), view.len()), (Some(stock('a', 5)), None, 2));
    query.stop()?;

    let (query, view, _session) = start(3)?;
    assert_eq!(sorted(view.rows()), [stock('a', 5), stock('c', 3)]);
    feed(&query, &input, &[('c', 0)])?;
    assert_eq!(view.rows(), [stock('a', 5)]);
    Ok(())
}

#[test]
fn rows_may_swap_keys_in_one_commit_but_two_cannot_have_one() -> Outcome {
    let (input, view) = (MemoryStream::new(), View::new(|stock: &Stock| stock.left));
    let session = Session::builder().workers(3).build()?;
    let rows = in_stock(&session, &input);
    let query = rows.write_stream().output_mode(Changes).sink(view.clone()).start()?;
    feed(&query, &input, &[('a', 1), ('b', 2)])?;
    feed(&query, &input, &[('a', 2), ('b', 1)])?;
    assert_eq!(view.get(&1), Some(stock('b', 1)));
    let error = feed(&query, &input, &[('a', 1)]).unwrap_err();
    assert_mentions(
        error,
        &["one key in the sink", r#"{"item":"a","left":1}"#, r#"{"item":"b","left":1}"#],
    );
    assert_eq!(view.get(&2), Some(stock('a', 2)));
    Ok(())
}

#[test]
fn files_get_a_column_of_signs_and_are_read_back_as_changes() -> Outcome {
    let (session, input, folder) = (Session::new()?, MemoryStream::new(), tempfile::tempdir()?);
    let (json, csv, rows) =
        (folder.path().join("json"), folder.path().join("csv"), in_stock(&session, &input));
    let writer = rows.clone().write_stream().output_mode(Changes).sink(Files::json(&json));
    let writer = writer
        .also(rows, Changes, Files::csv(&csv))
        .checkpoint_location(folder.path().join("state"));
    let query = writer.start()?;
    feed(&query, &input, &[('a', 1)])?;
    feed(&query, &input, &[('a', 0)])?;

    let files =
        fs::read_dir(&json)?.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    let text = String::from_iter(
        sorted(files.collect()).iter().map(|path| fs::read_to_string(path).unwrap()),
    );
    assert_eq!(
        text,
        "{\"item\":\"a\",\"left\":1,\"_change\":1}\n{\"item\":\"a\",\"left\":1,\"_change\":-1}\n"
    );
    let expected = [Change::Insert(stock('a', 1)), Change::Delete(stock('a', 1))];
    assert_eq!(
        session.read().source(Files::json(&json)).load::<Change<Stock>>()?.collect()?,
        expected
    );
    assert_eq!(
        session.read().source(Files::csv(&csv)).load::<Change<Stock>>()?.collect()?,
        expected
    );

    let unnamed =
        in_stock(&session, &input).map(|stock| stock.left).write_stream().output_mode(Changes);
    let refused =
        unnamed.sink(Files::json(folder.path().join("other"))).checkpoint_store(MemoryStore::new());
    assert_mentions(refused.start().unwrap_err(), &["named columns", "select {"]);
    Ok(())
}

#[test]
fn foreach_gets_each_commits_deletions_first() -> Outcome {
    let (input, (send, signs)) = (MemoryStream::new(), std::sync::mpsc::channel());
    let sink = foreach(move |change: Change<Stock>| Ok(send.send(change.sign())?));
    let session = Session::builder().workers(4).build()?;
    let rows = in_stock(&session, &input);
    let query = rows.write_stream().output_mode(Changes).sink(sink).start()?;
    for left in [1, 2] {
        feed(&query, &input, &Vec::from_iter(('a'..='z').map(|item| (item, left))))?;
    }
    assert_eq!(Vec::from_iter(signs.try_iter()), [[1; 26], [-1; 26], [1; 26]].concat());
    Ok(())
}

#[test]
fn a_mode_that_is_chosen_at_run_time_is_checked_at_the_start() -> Outcome {
    let (session, input) = (Session::new()?, MemoryStream::new());
    for (mode, words) in
        [("update", "cannot take a row back"), ("changes", "this sink takes plain rows")]
    {
        let writer =
            in_stock(&session, &input).write_stream().output_mode(mode.parse::<OutputMode>()?);
        assert_mentions(writer.sink(MemorySink::new()).start().unwrap_err(), &[words]);
    }
    Ok(())
}
