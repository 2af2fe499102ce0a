//! Unread files hold the watermark, whatever the order of their rows.

use super::rig::*;

#[derive(Clone, Serialize, Deserialize, Record)]
struct Click {
    at: Timestamp,
}

/// The count of each hour that closes, the number of late rows, and in how many batches hours closed.
fn hourly(table: Delta) -> (Vec<i64>, usize, usize) {
    let session = Session::builder().workers(2).max_batch_bytes(1).build().unwrap();
    let (late, (send, batches)) = (MemorySink::new(), std::sync::mpsc::channel());
    let query = stream_query! {
        from c in session.read_stream().source(table).load::<Click>().unwrap();
        watermark c.at delay 1s;
        window tumbling(1h);
        aggregate n = count();
        late into late.clone();
        select n;
        into foreach_batch(move |counts: Vec<i64>, _| Ok(send.send(counts)?));
    };
    query.trigger(Trigger::available_now()).start().unwrap().await_termination().unwrap();
    let batches: Vec<_> = batches.try_iter().filter(|counts| !counts.is_empty()).collect();
    (batches.concat(), late.rows().len(), batches.len())
}

const CLICKS: &str = "
def clicks(*hours):
    minutes = [60 * hour + minute for hour in hours for minute in range(0, 60) for _ in range(100)]
    append({'at': pa.array([60_000_000 * it for it in minutes], pa.timestamp('us', 'UTC'))})
";

#[test]
fn no_row_of_a_snapshot_or_a_backlog_is_late() {
    let lake = Lake::made_by(CLICKS);
    // The third is as a compaction may leave it: its first rows are far later than its last.
    lake.python("clicks(1); clicks(5, 2); clicks(6, 3, 0); clicks(4); clicks(7)");
    for table in [lake.table(), lake.table().starting_version(0)] {
        let (counts, late, _) = hourly(table);
        assert_eq!((counts, late), (vec![6000; 7], 0));
    }
}

#[test]
fn windows_close_while_an_ordered_snapshot_is_read() {
    let lake = Lake::made_by(CLICKS);
    lake.python("for hour in range(8): clicks(hour)");
    let (counts, late, batches) = hourly(lake.table());
    assert_eq!((counts, late), (vec![6000; 7], 0));
    assert!(batches >= 6, "{batches}");
}
