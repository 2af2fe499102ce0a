//! `order by` and `limit` in complete mode, which looks only at the keys that a batch has changed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use penstock::prelude::*;
use penstock::storage::MemoryStore;

use super::rig::{Rig, assert_mentions, at, failure};

/// A key, and what is added to its total.
type Change = (u32, i64);

/// The greatest `limit` totals that are no multiple of seven. Many are equal.
fn start_greatest(
    session: &Session,
    input: &MemoryStream<Change>,
    limit: u64,
    (sink, store): &(MemorySink<Change>, MemoryStore),
) -> penstock::StreamingQuery {
    let greatest = stream_query! {
        from (k, n) in session.read_stream().source(input.clone()).load::<Change>().unwrap();
        group by k;
        aggregate total = sum(n);
        where total % 7 != 0;
        order by total / 3 desc;
        limit limit;
        select (k, total);
        into sink.clone();
        mode Complete;
    };
    greatest.checkpoint_store(store.clone()).start().unwrap()
}

#[test]
fn the_first_rows_are_those_of_the_whole_result_as_totals_rise_and_fall() {
    const KEYS: u32 = 4500;
    let mut rng = fastrand::Rng::with_seed(1);
    let (input, [first, whole]) = (MemoryStream::new(), <[(_, _); 2]>::default());
    let plain = Session::builder().workers(2).build().unwrap();
    let all = start_greatest(&plain, &input, u64::MAX, &whole);
    input.add((0..KEYS).map(|k| (k, i64::from(k / 2))));
    for (workers, memory) in [(1, 1 << 30), (3, 0)] {
        let session = Session::builder().workers(workers).state_memory(memory).build().unwrap();
        let query = start_greatest(&session, &input, 10, &first);
        // On one worker, the last of these takes down every key that it has kept in view.
        for fallen in [0, 1, 12, 4300] {
            let ranked = whole.0.rows();
            let falls = ranked.iter().take(fallen).map(|(k, _)| (*k, -3000));
            input.add(falls.chain([(rng.u32(..KEYS), 2000), (KEYS + rng.u32(..9), 1)]));
            [&all, &query].iter().for_each(|query| query.process_all_available().unwrap());
            assert_eq!(first.0.rows(), whole.0.rows()[..10], "after {fallen} have fallen");
        }
        query.stop().unwrap();
    }
}

#[test]
fn one_more_row_ranks_only_its_own_key_and_the_leaders() {
    let (rig, sink, ranked) = (Rig::<i64>::new(), MemorySink::new(), Arc::new(AtomicUsize::new(0)));
    let counter = ranked.clone();
    let query = stream_query! {
        from n in rig.rows();
        event_time at(n % 20);
        window tumbling(10s);
        group by k = n / 20;
        aggregate c = count();
        where counter.fetch_add(1, Relaxed) < usize::MAX;
        order by c desc, k;
        limit 3;
        select (k, window.start.as_secs(), c);
        into sink.clone();
        mode Complete;
    };
    let query = query.start().unwrap();
    rig.feed(&query, (0..10_000).step_by(10));
    assert_eq!(sink.rows(), [(0, 0, 1), (0, 10, 1), (1, 0, 1)]);
    ranked.store(0, Relaxed);
    rig.feed(&query, [5015]);
    assert_eq!(sink.rows(), [(250, 10, 2), (0, 0, 1), (0, 10, 1)]);
    // Each key has two windows, and each of three workers has three leaders.
    assert_eq!(ranked.load(Relaxed), 2 * (1 + 3 * 3));
}

#[test]
fn a_bad_row_counts_although_it_would_not_be_among_the_first() {
    let rig = Rig::<i64>::new();
    let query = stream_query! {
        from n in rig.rows();
        group by k = n % 100;
        aggregate total = sum(n);
        let total = u8::try_from(total)?;
        order by total;
        limit 1;
        select total;
        into MemorySink::new();
        mode Complete;
    };
    let query = query.start().unwrap();
    rig.feed(&query, 0..100);
    rig.input.add([999]);
    assert_mentions(failure(&query), &["out of range"]);
}
