//! The positions that a release has saved in a table, and a table that it has written, must resume in
//! every later one. The sample has the tables and the checkpoints of three queries.

use penstock_tests::golden::{copy, missing, samples};

use super::changes::{totals, totals_of};
use super::rig::*;

/// Copies the table `t` to `out`, a file a batch. With `once`, it stops after the first.
fn run_copy(lake: &Lake, once: bool) -> Result<()> {
    let table = lake.table().max_files_per_trigger(1).skip_change_commits();
    let sales = lake.session.read_stream().source(table).load::<Sale>()?;
    let stop_at_later_rows = move |rows: Vec<Sale>, _| match rows.iter().any(|sale| sale.id >= 3) {
        true if once => Err("a crash after the commit".into()),
        _ => Ok(()),
    };
    let writer = sales.clone().write_stream().sink(foreach_batch(stop_at_later_rows));
    let writer = writer.also(sales, Append, Delta::new(lake.path("out")));
    let writer = writer.checkpoint_location(lake.path("copy")).trigger(Trigger::available_now());
    writer.start()?.await_termination()
}

#[test]
fn golden_positions_and_tables_resume() {
    for sample in samples("delta", 2) {
        let lake = Lake::new();
        copy(&sample, &lake.path(""));
        lake.python("sales([20, 21], 'south')");
        assert_eq!(lake.new_ids(lake.table(), "follower"), [20, 21]);

        run_copy(&lake, false).unwrap();
        assert_eq!(sorted(lake.read::<Sale>(Delta::new(lake.path("out"))).unwrap()), lake.sales());

        lake.python("table().delete('id = 1')");
        let (query, totals) = totals(&lake.session, lake.table(), &lake);
        query.process_all_available().unwrap();
        assert_eq!(totals(), totals_of(lake.sales()));
        query.stop().unwrap();
    }
}

#[test]
#[ignore = "it writes to the repository"]
fn write_missing_golden_lake() {
    if let Some(sample) = missing("delta") {
        let lake = Lake::made_by("for first in (0, 3, 6, 9): sales(range(first, first + 3))");
        assert_eq!(lake.new_ids(lake.table(), "follower").len(), 12);
        // This leaves a part of the snapshot unread, and a batch that the sink may not have published.
        run_copy(&lake, true).unwrap_err();
        let (query, _) = totals(&lake.session, lake.table(), &lake);
        query.process_all_available().and(query.stop()).unwrap();
        copy(&lake.path(""), &sample);
    }
}
