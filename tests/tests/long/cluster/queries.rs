//! Queries behave in a cluster as they do in one process.

use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use penstock::connectors::{Rate, RateRow};
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock_tests::checks::sorted;
use penstock_tests::fleet::eventually;

use super::{assert_fails, sessions, start_all, try_start_all};
use crate::shapes::Mixed;

#[test]
fn both_executions_gather_exact_results_in_process_0_and_obey_any_handle() {
    for real_time in [false, true] {
        let (folder, store) = (tempfile::tempdir().unwrap(), MemoryStore::new());
        let sinks = [(); 3].map(|()| MemorySink::new());
        let readers = Arc::new(Mutex::new(BTreeSet::new()));
        for (processes, files) in [(3, 0..6), (2, 6..12)] {
            let sessions = sessions(processes);
            let queries = start_all(&sessions, |process, session| {
                // Only process 0 reads the table, so all see one version.
                let names =
                    session.table_of((0..10_i64).map(|key| (key, format!("{key} of {process}"))));
                let readers = readers.clone();
                let writer = stream_query! {
                    with readers;
                    from n in session.read_stream().source(Files::json(folder.path())).load::<i64>()?;
                    let _ = readers.lock().unwrap().insert(process);
                    watermark Timestamp::from_secs(n) delay 1h;
                    distinct by n within watermark;
                    join (key, name) in names on n % 10 == key;
                    window tumbling(1d);
                    group by name;
                    aggregate rows = count();
                    select (name, rows);
                    into sinks[process].clone();
                };
                let writer = writer.checkpoint_store(store.clone());
                if real_time {
                    writer.trigger(Trigger::real_time(millis(20))).start()
                } else {
                    writer.start()
                }
            });
            for file in files {
                let lines: String =
                    (file * 100..file * 100 + 150).map(|n| format!("{n}\n")).collect();
                fs::write(folder.path().join(".next"), lines).unwrap();
                fs::rename(folder.path().join(".next"), folder.path().join(format!("{file}.json")))
                    .unwrap();
                queries[file as usize % processes].process_all_available().unwrap();
            }
            let progress = queries[0].recent_progress();
            assert_eq!(progress.iter().map(|batch| batch.num_input_rows).sum::<u64>(), 900);
            let remembered = progress.last().unwrap().state_operators[0].num_rows_total;
            assert_eq!(remembered, if processes == 3 { 650 } else { 1250 });
            assert!(queries.iter().all(|query| query.id() == queries[0].id()));
            if processes == 3 { queries[2].stop() } else { queries[1].drain() }.unwrap();
            queries.iter().for_each(|query| query.await_termination().unwrap());
        }
        assert_eq!(
            sorted(sinks[0].rows()),
            Vec::from_iter((0..10).map(|key| (format!("{key} of 0"), 125)))
        );
        assert!(sinks[1].rows().is_empty() && sinks[2].rows().is_empty());
        assert_eq!(readers.lock().unwrap().len(), 3, "files are spread over all processes");
    }
}

#[test]
fn several_queries_share_an_address_and_end_apart() {
    let (sessions, input, sinks) =
        (sessions(2), MemoryStream::new(), [MemorySink::new(), MemorySink::new()]);
    let [first, second] = [0, 1].map(|at| {
        start_all(&sessions, |_, session| {
            let rows = session.read_stream().source(input.clone()).load::<u32>()?.distinct();
            rows.write_stream().sink(sinks[at].clone()).query_name(format!("query {at}")).start()
        })
    });
    input.add((0..50).chain(0..50));
    first[1].process_all_available().unwrap();
    first[0].stop().unwrap();
    input.add(0..60);
    second[1].process_all_available().unwrap();
    assert_eq!(sinks.map(|sink| sorted(sink.rows())), [50, 60].map(|end| Vec::from_iter(0..end)));
}

#[test]
fn continuous_partitions_are_spread_and_lose_nothing() {
    let (sessions, seen) = (sessions(2), Arc::new(Mutex::new(BTreeSet::new())));
    let queries = start_all(&sessions, |process, session| {
        let (rate, seen) = (Rate::per_second(2000).partitions(4), seen.clone());
        let sink = foreach(move |row: RateRow| {
            seen.lock().unwrap().insert((row.value, process));
            Ok(())
        });
        let writer = session.read_stream().source(rate).load::<RateRow>()?.write_stream();
        writer.sink(sink).trigger(Trigger::continuous(millis(20))).start()
    });
    let first = || Vec::from_iter(seen.lock().unwrap().iter().copied().take(400));
    eventually("rows came from all partitions", || first().into_iter().map(|row| row.0).eq(0..400));
    queries[1].stop().unwrap();
    assert_eq!(first().iter().filter(|row| row.1 == 1).count(), 200);
}

#[test]
fn a_failure_in_one_process_ends_all_and_names_it() {
    let (sessions, input) = (sessions(3), MemoryStream::new());
    let queries = start_all(&sessions, |process, session| {
        let rows = session.read_stream().source(input.clone()).load::<u32>()?.distinct();
        let checked = rows.map(move |_| assert!(process != 2, "a fault of the user's"));
        checked.write_stream().sink(MemorySink::new()).start()
    });
    input.add(0..100);
    for (process, query) in queries.iter().enumerate() {
        let place = if process == 2 { "" } else { "process 2 (127.0.0.1:" };
        assert_fails(query.await_termination(), &[place, "a fault of the user's"]);
        assert_eq!(query.exception().unwrap().kind(), penstock::ErrorKind::User);
    }
}

#[test]
fn a_refused_start_is_refused_in_every_process() {
    let (sessions, store) = (sessions(2), MemoryStore::new());
    let start = |_, session: &Session| {
        let rows = session.read_stream().source(MemoryStream::new()).load::<u32>()?;
        rows.write_stream().format("noop").checkpoint_store(store.clone()).start()
    };
    start_all(&sessions, start)[0].drain().unwrap();
    for outcome in try_start_all(&super::sessions(2), start) {
        assert_fails(outcome, &["this query was drained"]);
    }
}

#[test]
fn a_slow_sink_in_one_process_holds_back_the_readers_of_all() {
    const ROWS: u64 = 40_000;
    let (sessions, folder) = (sessions(2), tempfile::tempdir().unwrap());
    // All are one batch. Three ticks are in flight, and each has about 6,300 of these rows.
    let lines: String = (0..ROWS).map(|n| format!("{n:<4000}\n")).collect();
    fs::write(folder.path().join("rows.json"), lines).unwrap();
    let [read, written, lead] = [(); 3].map(|()| Arc::new(AtomicU64::new(0)));
    let queries = start_all(&sessions, |process, session| {
        let (counted, read, written, lead) =
            (read.clone(), read.clone(), written.clone(), lead.clone());
        let rows = session.read_stream().source(Files::json(folder.path())).load::<u64>()?;
        let rows = rows.filter(move |_| counted.fetch_add(1, SeqCst) < ROWS).distinct();
        let sink = foreach(move |n: u64| {
            if process == 1 && n.is_multiple_of(8) {
                std::thread::sleep(millis(1));
            }
            lead.fetch_max(read.load(SeqCst).saturating_sub(written.fetch_add(1, SeqCst)), SeqCst);
            Ok(())
        });
        rows.write_stream().sink(sink).trigger(Trigger::once()).start()
    });
    queries.iter().for_each(|query| query.await_termination().unwrap());
    assert_eq!(written.load(SeqCst), ROWS);
    assert!(lead.load(SeqCst) < 20_000, "the readers led by {lead:?} rows");
}

#[test]
fn records_come_back_equal_from_another_process() {
    let mut rng = fastrand::Rng::with_seed(1);
    let rows: Vec<_> = (0..40).map(|id| Mixed::random(id, &mut rng)).collect();
    let (input, sink, store) = (MemoryStream::new(), MemorySink::new(), MemoryStore::new());
    input.add(rows.clone());
    let sessions = sessions(2);
    let queries = start_all(&sessions, |_, session| {
        let mixed = session.read_stream().source(input.clone()).load::<Mixed>()?;
        let writer = mixed.group_by(|row| row.id).distinct().write_stream().sink(sink.clone());
        writer.checkpoint_store(store.clone()).trigger(Trigger::available_now()).start()
    });
    queries.iter().for_each(|query| query.await_termination().unwrap());
    let mut found = sink.rows();
    found.sort_by_key(|row| row.id);
    assert_eq!(found, rows);
}

#[test]
fn every_process_changes_to_a_tables_new_version_in_the_same_batch() {
    let (sessions, input, sink) = (sessions(3), MemoryStream::new(), MemorySink::new());
    let version = Arc::new(AtomicU64::new(0));
    let queries = start_all(&sessions, |_, session| {
        let version = version.clone();
        let table = session.table_of([0_u64]).refresh_every(millis(2));
        let table = table.map(move |key| (key, version.fetch_add(1, SeqCst)));
        let writer = stream_query! {
            from n in session.read_stream().source(input.clone()).load::<u64>()?;
            // This spreads the rows over the processes before they are looked up.
            distinct by n;
            join (key, version) in table on n / u64::MAX == key;
            select version;
            into sink.clone();
        };
        writer.start()
    });
    let mut batches = 0;
    eventually("five versions have been used", || {
        input.add(batches * 100..batches * 100 + 100);
        batches += 1;
        queries[0].process_all_available().unwrap();
        let seen = sink.take();
        assert_eq!(seen, [seen[0]; 100]);
        seen[0] >= 5
    });
    queries[1].stop().unwrap();
}

#[test]
fn a_followers_spilled_changes_reach_the_checkpoint() {
    let (folder, store, sink) =
        (tempfile::tempdir().unwrap(), MemoryStore::new(), MemorySink::new());
    for file in ["first.json", "second.json"] {
        let lines: String = (0..2000).map(|n| format!("{n}\n")).collect();
        fs::write(folder.path().join(file), lines).unwrap();
        let sessions = sessions(2);
        let queries = start_all(&sessions, |_, session| {
            session.configure(|settings| settings.state_memory(0))?;
            let rows = session.read_stream().source(Files::json(folder.path())).load::<u64>()?;
            let rows = rows.group_by(|n| format!("{n:01000}")).distinct();
            rows.write_stream().sink(sink.clone()).checkpoint_store(store.clone()).start()
        });
        queries[0].process_all_available().and_then(|()| queries[0].stop()).unwrap();
    }
    assert!(sorted(sink.rows()) == Vec::from_iter(0..2000));
}

#[test]
fn changes_cross_between_processes_and_the_view_of_process_0_has_the_result() {
    let (input, store) = (MemoryStream::new(), MemoryStore::new());
    for (processes, rounds) in [(2, 1..3), (3, 3..5)] {
        let views = [(); 3].map(|()| View::new(|(total, _): &(i64, i64)| *total));
        let sessions = sessions(processes);
        let queries = start_all(&sessions, |process, session| {
            let writer = stream_query! {
                from key in session.read_stream().source(input.clone()).load::<i64>()?;
                group by key; aggregate total = count();
                group by total; aggregate keys = count();
                select (total, keys);
                into views[process].clone(); mode Changes;
            };
            writer.checkpoint_store(store.clone()).start()
        });
        for round in rounds {
            input.add(0..round * 100);
            queries[0].process_all_available().unwrap();
            assert_eq!(
                sorted(views[0].rows()),
                Vec::from_iter((1..=round).map(|total| (total, 100)))
            );
        }
        queries[0].stop().unwrap();
        queries.iter().for_each(|query| query.await_termination().unwrap());
    }
}
