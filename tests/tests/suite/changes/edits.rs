//! Which edits a query in changes mode may resume after.

use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock_tests::checks::assert_mentions;

use super::sinks::{Stock, in_stock, stock};

#[test]
fn clauses_may_change_before_the_rows_do_and_not_after() -> Result<(), BoxError> {
    let (session, input, store) = (Session::new()?, MemoryStream::new(), MemoryStore::new());
    let (rows, view) =
        (|| session.read_stream().source(input.clone()).load::<Stock>(), View::new(|_: &i64| ()));
    macro_rules! run {
        ($row:ident: $($clauses:tt)*) => {
            stream_query! { from $row in rows()?; $($clauses)* into view.clone(); mode Changes; trigger available_now(); }
                .checkpoint_store(store.clone())
                .start()
                .and_then(|query| query.await_termination())
        };
    }
    input.add([stock('a', 1), stock('b', 2)]);
    run!(s: latest by s.item; where s.left > 1; aggregate n = count();)?;
    input.add([stock('c', 3), stock('x', 4)]);
    run!(s: where s.item != 'x'; latest by s.item; where s.left > 1; aggregate n = count();)?;
    assert_eq!(view.rows(), [2]);

    let refused = run!(s: latest by s.item; where s.left > 0; aggregate n = count(););
    assert_mentions(
        refused.unwrap_err(),
        &["step `aggregate-0`", "left>1", "left>0", "must stay as it was"],
    );
    let refused = run!(s: latest by s.item; where s.left > 1; aggregate n = count(); select n + 1;);
    assert_mentions(refused.unwrap_err(), &["step `result-0`", "must stay as it was"]);
    Ok(())
}

#[test]
fn an_output_that_would_lack_the_rows_so_far_is_refused() -> Result<(), BoxError> {
    let (session, input, store) = (Session::new()?, MemoryStream::new(), MemoryStore::new());
    let (rows, sink) = (in_stock(&session, &input), MemorySink::new());
    let writer = || {
        rows.clone()
            .write_stream()
            .output_mode(Changes)
            .sink(sink.clone())
            .checkpoint_store(store.clone())
    };
    writer().start()?.stop()?;
    let refused =
        writer().also(rows.clone(), Changes, View::new(|stock: &Stock| stock.item)).start();
    assert_mentions(refused.unwrap_err(), &["takes the changes of `latest-0`", "new checkpoint"]);
    Ok(())
}

#[test]
fn a_second_form_of_a_step_that_has_state_is_refused() -> Result<(), BoxError> {
    let (session, input) = (Session::new()?, MemoryStream::new());
    let rows = session.read_stream().source(input).load::<(char, i64)>()?;
    let totals = stream_query! { from (key, n) in rows.clone(); group by key; aggregate total = sum(n); select (key, total); };
    let store = MemoryStore::new();
    let updates = || {
        let writer = totals.clone().write_stream().output_mode(Update).sink(MemorySink::new());
        writer.checkpoint_store(store.clone())
    };
    updates().start()?.stop()?;
    let refused = updates().also(totals.clone(), Changes, MemorySink::new()).start();
    assert_mentions(refused.unwrap_err(), &["is for update mode", "cannot serve changes mode"]);

    let timed = rows.watermark(|(_, second)| Timestamp::from_secs(*second), secs(0));
    let table = stream_query! { from row in timed.clone(); latest by row.0; };
    let store = MemoryStore::new();
    let changes = || {
        let writer = table.clone().write_stream().output_mode(Changes).sink(MemorySink::new());
        writer.checkpoint_store(store.clone())
    };
    changes().start()?.stop()?;
    let joined =
        stream_query! { from l in timed; join r in table.clone() on l.0 == r.0 as of; select r; };
    let refused = changes().also(joined, Append, MemorySink::new()).start();
    assert_mentions(refused.unwrap_err(), &["cannot serve a join `as of` a time"]);
    Ok(())
}

#[test]
fn the_conditions_of_steps_whose_rows_change_cannot_be_edited() -> Result<(), BoxError> {
    let (session, input) = (Session::new()?, MemoryStream::new());
    let rows = || session.read_stream().source(input.clone()).load::<Stock>();
    macro_rules! run {
        ($store:ident, $row:ident: $($clauses:tt)*) => {
            stream_query! { from $row in rows()?; $($clauses)* into MemorySink::new(); mode Changes; }
                .checkpoint_store($store.clone())
                .start()
                .and_then(|query| query.stop())
        };
    }
    let store = MemoryStore::new();
    run!(store, s: latest by s.item delete if s.left == 0;)?;
    let refused = run!(store, s: latest by s.item delete if s.left == 1;);
    assert_mentions(refused.unwrap_err(), &["what deletes a row", "must stay as it was"]);
    let refused = run!(store, s: latest by s.item;);
    assert_mentions(refused.unwrap_err(), &["what deletes a row", "`none`"]);

    let (store, others) = (MemoryStore::new(), session.read_stream().source(MemoryStream::new()));
    let others = others.load::<(char, i64)>()?;
    run!(store, s: anti join o in others.clone() on s.item == o.0 if o.1 >= s.left; select s.item;)?;
    let refused =
        run!(store, s: anti join o in others on s.item == o.0 if o.1 > s.left; select s.item;);
    assert_mentions(refused.unwrap_err(), &["its condition", "must stay as it was"]);
    Ok(())
}

#[test]
fn changes_go_on_only_where_the_rows_so_far_are() -> Result<(), BoxError> {
    let (session, input, store) = (Session::new()?, MemoryStream::new(), MemoryStore::new());
    let (folder, rows) = (tempfile::tempdir()?, in_stock(&session, &input));
    let writer =
        || rows.clone().write_stream().output_mode(Changes).checkpoint_store(store.clone());
    let run = |name: &str| {
        let query = writer().sink(Files::json(folder.path().join(name))).start()?;
        query.process_all_available().and(query.stop())
    };
    input.add([stock('a', 1)]);
    run("old")?;
    assert_mentions(run("new").unwrap_err(), &["lack the rows so far", "old", "output_was"]);
    let refused = writer().sink(MemorySink::new()).start();
    assert_mentions(refused.unwrap_err(), &["memory sink", "lack the rows so far"]);

    std::fs::rename(folder.path().join("old"), folder.path().join("moved"))?;
    input.add([stock('a', 0)]);
    run("moved")?;
    let written = session.read().source(Files::json(folder.path().join("moved")));
    let expected = [Change::Insert(stock('a', 1)), Change::Delete(stock('a', 1))];
    assert_eq!(written.load::<Change<Stock>>()?.collect()?, expected);
    Ok(())
}
