//! A batch of many ticks, over which changes cancel out before the steps apply them.

use std::collections::BTreeMap;

use penstock::prelude::*;
use penstock_tests::checks::sorted;

const KEYS: u32 = 7000;

/// A key, its group and its price.
type Version = (u32, u32, u32);

/// Every key comes once at the start, and then many move between groups.
fn versions() -> Vec<Version> {
    let mut random = fastrand::Rng::with_seed(1);
    let key = |at: u32, other: u32| if at < KEYS { at } else { other };
    (0..20_000)
        .map(|at| (key(at, random.u32(..KEYS)), random.u32(..9), random.u32(..1 << 30)))
        .collect()
}

/// Each group's number of keys and least price.
fn expected(versions: &[Version]) -> Vec<(u32, i64, u32)> {
    let mut groups = BTreeMap::new();
    for (_, group, price) in
        BTreeMap::from_iter(versions.iter().map(|it| (it.0, *it))).into_values()
    {
        let (_, keys, least) = groups.entry(group).or_insert((group, 0, price));
        (*keys, *least) = (*keys + 1, price.min(*least));
    }
    groups.into_values().collect()
}

#[test]
fn the_result_is_exact_and_no_step_sees_half_of_an_update() {
    let (folder, versions) = (tempfile::tempdir().unwrap(), versions());
    // The padding makes about 20 ticks of these on one worker.
    let line =
        |(key, group, price): &Version| format!("{:<1500}\n", format!("[{key},{group},{price}]"));
    std::fs::write(folder.path().join("rows.json"), String::from_iter(versions.iter().map(line)))
        .unwrap();
    // In the first, the state spills between two ticks that apply changes.
    for (workers, state_memory, width) in
        [(1, 64 << 20, 12_000), (2, 128 << 20, 0), (3, 1 << 30, 0)]
    {
        let session =
            Session::builder().workers(workers).state_memory(state_memory).build().unwrap();
        let view = View::new(|(group, ..): &(u32, i64, u32)| *group);
        let latest = stream_query! {
            from (key, group, price) in session.read_stream().source(Files::json(folder.path())).load::<Version>().unwrap();
            let ballast = " ".repeat(width);
            latest by key;
            select (group, price + ballast.len() as u32 - width as u32);
        };
        let groups = stream_query! {
            from (group, price) in latest;
            group by group;
            aggregate keys = count(), least = min(price);
            select (group, keys, least);
        };
        let all_keys = stream_query! {
            from (_, keys, _) in groups.clone();
            aggregate keys = sum(keys);
            let _ = assert!(keys <= Some(KEYS.into()), "a key is in two groups");
            select keys;
        };
        let writer = groups.write_stream().output_mode(Changes).sink(view.clone());
        let writer = writer.also(all_keys, Changes, MemorySink::new());
        let query = writer.trigger(Trigger::once()).start().unwrap();
        query.await_termination().unwrap();
        assert_eq!(sorted(view.rows()), expected(&versions), "on {workers} workers");
        let progress = query.recent_progress().remove(0);
        assert_eq!(progress.state_operators.iter().any(|it| it.spilled_bytes > 0), width > 0);
    }
}

#[test]
fn a_join_never_meets_new_rows_with_an_old_aggregate() -> Result<(), BoxError> {
    for (delay, state_memory) in [(secs(1), 1 << 30), (days(9), 1 << 30), (days(9), 0)] {
        let session = Session::builder().workers(2).state_memory(state_memory).build()?;
        let (folder, view) = (tempfile::tempdir()?, View::new(|(n, _): &(i64, u64)| *n));
        let line = |n: i64| format!("{n} {}\n", "x".repeat(40_000));
        for (name, rows) in [("1", 0..10), ("2", 10..1500)] {
            std::fs::write(folder.path().join(name), String::from_iter(rows.map(line)))?;
        }
        let files = Files::text(folder.path()).max_files_per_trigger(1);
        let bids = stream_query! {
            from line in session.read_stream().source(files).load::<String>()?;
            let n = line[..line.find(' ').unwrap()].parse::<i64>()?;
            watermark Timestamp::from_secs(n) delay delay;
            select n;
        };
        let highest = stream_query! { from n in bids.clone(); group by item = n % 10; aggregate high = max(n); select (item, high); };
        let gaps = stream_query! {
            from n in bids;
            join (item, high) in highest on n % 10 == item;
            let gap = u64::try_from(high - n)?;
            select (n, gap);
            into view.clone();
            mode Changes;
        };
        gaps.start()?.process_all_available()?;
        assert_eq!((view.len(), view.get(&3)), (1500, Some((3, 1490))));
    }
    Ok(())
}
