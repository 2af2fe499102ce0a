//! `distinct` and `process`, against their batch models.

use penstock::prelude::*;

use super::model::{Case, Event, cases, grouped};

#[test]
fn distinct_rows() {
    for mut case in cases(4) {
        let expected = grouped(&case.left, |e| [(&e.key, e.value)]).into_keys();
        check!(case, [Append], expected, |left, _, _| stream_query! {
            from e in left;
            select row = (e.key, e.value);
            distinct;
        });
    }
}

#[test]
fn distinct_by_keys_keeps_the_first_row() {
    for mut case in cases(4) {
        let expected = grouped(&case.left, |e| [(e.tag, e.value)]).into_values().map(|all| all[0]);
        check!(case, [Append], expected, |left, _, _| stream_query! {
            from e in left;
            distinct by e.tag, e.value;
        });
    }
}

/// Sends some events again a little later, with another value and a time up to `apart` seconds
/// later, and gives the events as they were.
fn repeat_some(case: &mut Case, apart: i64) -> Vec<Event> {
    let originals = case.left.clone();
    for (place, event) in originals.iter().enumerate().rev() {
        let again = (place + case.rng.usize(1..12)).min(case.left.len());
        let newest = case.left[..again].iter().map(|e| e.time).max().unwrap();
        let time = (event.time + case.rng.i64(0..=apart)).min(newest);
        if newest - time < case.delay.as_secs() as i64 && case.rng.bool() {
            case.left.insert(again, Event { value: Some(99), time, ..event.clone() });
        }
    }
    assert!(case.left.len() > originals.len());
    originals
}

#[test]
fn distinct_within_the_watermark() {
    for mut case in cases(6) {
        check!(case, [Append], repeat_some(&mut case, 4), |left, _, _| stream_query! {
            from e in left;
            distinct by e.id within watermark;
        });
    }
}

#[test]
fn distinct_within_a_duration() {
    for (mut case, apart) in cases(4).flat_map(|case| [(case.clone(), 0), (case, 9)]) {
        check!(case, [Append], repeat_some(&mut case, apart), |left, _, _| stream_query! {
            from e in left;
            distinct by e.id within secs(apart as u64);
        });
    }
}

#[derive(Clone, Serialize, Deserialize)]
enum Note {
    Row { id: i64, of_key: usize, of_tag: usize, recent: Vec<i64> },
    Timer { key: String, time: i64 },
}

/// Uses every kind of state, and sets a timer for three seconds after each row.
struct Notes;

impl Process for Notes {
    type Key = String;
    type In = Event;
    type State = usize;
    type Out = Note;
    type Timers = EventTimers;

    fn on_row(&self, event: Event, cx: &mut Context<Self>) -> Result<(), BoxError> {
        *cx.state() += 1;
        let mut tags = cx.map::<Option<u8>, usize>("tags");
        let of_tag = tags.get(&event.tag)?.unwrap_or(0) + 1;
        tags.insert(&event.tag, &of_tag)?;
        let mut ids = cx.list::<i64>("ids");
        ids.push(&event.id)?;
        if ids.len() > 3 {
            ids.pop_front()?;
        }
        let (recent, of_key) = (ids.items()?, *cx.state());
        cx.emit(Note::Row { id: event.id, of_key, of_tag, recent });
        cx.set_timer(cx.event_time() + secs(3));
        Ok(())
    }

    fn on_timer(&self, timer: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
        cx.emit(Note::Timer { key: cx.key().clone(), time: timer.time.as_secs() });
        Ok(())
    }
}

#[test]
fn process_with_every_kind_of_state_and_timers() {
    for mut case in cases(6) {
        let timers = grouped(&case.left, |e| [(e.key.clone(), e.time + 3)]).into_keys();
        let mut expected: Vec<_> = timers.map(|(key, time)| Note::Timer { key, time }).collect();
        for all in grouped(&case.left, |e| [&e.key]).into_values() {
            expected.extend(all.iter().enumerate().map(|(at, event)| Note::Row {
                id: event.id,
                of_key: at + 1,
                of_tag: all[..=at].iter().filter(|e| e.tag == event.tag).count(),
                recent: all[at.saturating_sub(2)..=at].iter().map(|e| e.id).collect(),
            }));
        }
        check!(case, [Append], expected, |left, _, _| stream_query! {
            from e in left;
            group by e.key;
            process note = Notes;
        });
    }
}

/// Gives each number with the one before it of its key.
struct Previous;

impl Process for Previous {
    type Key = u32;
    type In = u32;
    type State = Option<u32>;
    type Out = (u32, Option<u32>);
    type Timers = NoTimers;

    fn on_row(&self, n: u32, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let previous = cx.state().replace(n);
        cx.emit((n, previous));
        Ok(())
    }
}

#[test]
fn rows_come_in_source_order_even_after_an_exchange() {
    // Large enough to be cut into several ranges, which workers read side by side.
    const ROWS: u32 = 6000;
    let folder = tempfile::tempdir().unwrap();
    for (file, numbers) in [("9.json", 0..5000), ("10.json", 5000..ROWS)] {
        let lines: String = numbers.map(|n| format!("{n:<700}\n")).collect();
        std::fs::write(folder.path().join(file), lines).unwrap();
    }
    for (workers, exchange_first) in [(1, true), (2, false), (3, true), (5, false), (5, true)] {
        let session = Session::builder().workers(workers).build().unwrap();
        let numbers = session.read_stream().source(Files::json(folder.path())).load::<u32>();
        let numbers = numbers.unwrap();
        let numbers = if exchange_first { numbers.distinct() } else { numbers.weaken() };
        let (pairs, firsts) = (MemorySink::new(), MemorySink::new());
        let first_of_each = numbers.clone().group_by(|n| n / 1700).distinct();
        let writer = numbers.group_by(|n| n % 7).process(Previous).write_stream();
        let writer = writer.sink(pairs.clone()).also(first_of_each, Append, firsts.clone());
        writer.trigger(Trigger::available_now()).start().unwrap().await_termination().unwrap();

        let pairs = pairs.rows();
        assert_eq!(pairs.len(), ROWS as usize);
        let out_of_order = pairs.iter().find(|(n, previous)| *previous != n.checked_sub(7));
        assert_eq!(out_of_order, None, "{workers} workers");
        assert_eq!(super::rig::sorted(firsts.rows()), [0, 1700, 3400, 5100], "{workers} workers");
    }
}
