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
