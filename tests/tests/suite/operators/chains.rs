//! Random chains of steps: as a stream they refuse no row as late, and give the rows of a batch.

use penstock::prelude::*;
use penstock::shape::FinalRows;

use super::model::{Event, Table, assert_same_rows, cases};

pub type Chain = Dataset<Event, Stream<Watermarked, Unbounded, FinalRows>>;

fn summary(window: Window, key: String, rows: i64, value: Option<i64>) -> Event {
    Event { id: -rows, key, tag: None, value, time: window.end.as_secs() }
}

fn merged(left: Option<Event>, right: Option<Event>) -> Event {
    let value = right.as_ref().and_then(|right| right.value);
    Event { value, ..left.or(right).unwrap() }
}

/// Emits each row again, by a timer, when the watermark has passed it by two seconds.
struct Postpone;

impl Process for Postpone {
    type Key = String;
    type In = Event;
    type State = Vec<(Timestamp, Event)>;
    type Out = Event;
    type Timers = EventTimers;

    fn on_row(&self, event: Event, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let due = cx.event_time() + secs(2);
        cx.state().push((due, Event { time: event.time + 2, ..event }));
        cx.set_timer(due);
        Ok(())
    }

    fn on_timer(&self, timer: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let due: Vec<_> = cx.state().extract_if(.., |(due, _)| *due == timer.time).collect();
        due.into_iter().for_each(|(_, event)| cx.emit(event));
        Ok(())
    }
}

pub const KINDS: u8 = 12;

/// A function that adds a step, none of which depends on the order of its rows.
macro_rules! step {
    ($name:ident, $rows:ty $(, $weaken:ident)?) => {
        pub fn $name(kind: u8, rows: $rows, other: $rows) -> $rows {
            match kind {
                0 => rows.filter(|e| e.value != Some(1)),
                1 => rows.union(other)$(.$weaken())?,
                2 => stream_query! {
                    from e in rows;
                    distinct by e.id, e.key, e.tag, e.value, e.time;
                }$(.$weaken())?,
                3 | 4 => stream_query! {
                    from e in rows;
                    window sliding(6s, every secs(if kind == 3 { 6 } else { 4 }));
                    group by e.key;
                    aggregate n = count(), value = max(e.value);
                    select summary(window, key, n, value);
                }$(.$weaken())?,
                5 => stream_query! {
                    from e in rows;
                    window session(2s);
                    group by e.key;
                    aggregate n = count(), value = min(e.value);
                    select summary(window, key, n, value);
                }$(.$weaken())?,
                6 => stream_query! {
                    from l in rows;
                    full join r in other on l.key == r.key within -3s..=1s;
                    select merged(l, r);
                }$(.$weaken())?,
                7 => stream_query! {
                    from l in rows;
                    window tumbling(4s);
                    left join r in other on l.key == r.key within window;
                    select merged(Some(l), r);
                }$(.$weaken())?,
                8 => stream_query! {
                    from e in rows;
                    window tumbling(1s);
                    top 1 by e.value desc with ties;
                    select Event { id: e.id + 5000, ..e };
                }$(.$weaken())?,
                9 => stream_query! {
                    from e in rows;
                    window preceding(3s);
                    group by e.key;
                    over value = max(e.value), n = count();
                    select Event { id: e.id + n, value, ..e };
                }$(.$weaken())?,
                10 => stream_query! {
                    from l in rows;
                    left join r in other on l.key == r.key as of;
                    select Event { value: r.map(|r| r.time), ..l };
                }$(.$weaken())?,
                _ => stream_query! {
                    from e in rows;
                    group by e.key;
                    process e = Postpone;
                }$(.$weaken())?,
            }
        }
    };
}

step!(on_stream, Chain, weaken);
step!(on_table, Table);

#[test]
fn chains_of_random_steps() {
    for mut case in cases(40) {
        let kinds: Vec<_> = (0..case.rng.usize(2..=4)).map(|_| case.rng.u8(..KINDS)).collect();
        let streamed = case.streamed(Append, |left, right, _| {
            let add = |rows, kind: &u8| on_stream(*kind, rows, right.clone().weaken());
            kinds.iter().fold(left.weaken(), add)
        });
        let collected = case.collected(|left, right, _| {
            kinds.iter().fold(left, |rows, kind| on_table(*kind, rows, right.clone()))
        });
        assert!(!collected.is_empty());
        assert_same_rows(&streamed, &collected, &format!("the steps {kinds:?}"));
    }
}
