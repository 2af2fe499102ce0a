//! One answer, however the input [arrives](super::arrivals): that of the same steps over a table of it.

use fastrand::Rng;
use penstock::prelude::*;

use super::arrivals::Arrival;
use super::chains::{Chain, KINDS, on_stream, on_table};
use super::model::{Event, Table, assert_same_rows, seeds, values};

/// Events in order of time, with many ties and some long gaps.
fn events(rng: &mut Rng) -> Vec<Event> {
    let mut time = 0;
    let event = |id| {
        time += [0, 0, 0, 1, 1, 5][rng.usize(..6)];
        Event { id, key: "k".repeat(rng.usize(..4)), tag: None, value: Some(rng.i64(0..4)), time }
    };
    (0..100).map(event).collect()
}

/// Counts a key's rows until it has had none for six seconds.
struct Visits;

impl Process for Visits {
    type Key = String;
    type In = Event;
    type State = (i64, i64);
    type Out = Event;
    type Timers = EventTimers;

    fn on_row(&self, event: Event, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let (rows, last) = cx.state();
        (*rows, *last) = (*rows + 1, event.time.max(*last));
        let ends = Timestamp::from_secs(*last + 6);
        cx.cancel_timers();
        cx.set_timer(ends);
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
        let (rows, time) = *cx.state();
        cx.emit(Event { id: -1, key: cx.key().clone(), tag: None, value: Some(rows), time });
        cx.clear();
        Ok(())
    }
}

/// A first step, which gets its rows as the source has them.
#[derive(Clone, Copy, Debug)]
enum First {
    None,
    /// `distinct .. within`, where duplicates have one time.
    Repeats,
    /// `distinct .. within`, where the row that is kept decides which is kept next.
    Throttle,
    Visits,
    /// The same after a join with a table.
    KnownVisits,
}

macro_rules! first_step {
    ($name:ident, $rows:ty $(, $weaken:ident)?) => {
        fn $name(first: First, rows: $rows, known: Dataset<String, Static>) -> $rows {
            let by_key = |rows: $rows| rows.group_by(|event| event.key.clone());
            match first {
                First::None => rows,
                First::Repeats => {
                    let rows = rows.filter(|event| event.time % 4 == 0);
                    let alike = rows.map(|event| Event { id: 0, value: None, ..event });
                    by_key(alike).distinct_within(secs(2))$(.$weaken())?
                }
                First::Throttle => by_key(rows).distinct_within(secs(4))$(.$weaken())?,
                First::Visits => by_key(rows).process(Visits)$(.$weaken())?,
                First::KnownVisits => {
                    let rows = stream_query! { from e in rows; semi join k in known on e.key == k; };
                    by_key(rows$(.$weaken())?).process(Visits)$(.$weaken())?
                }
            }
        }
    };
}

first_step!(first_on_stream, Chain, weaken);
first_step!(first_on_table, Table);

#[test]
fn any_files_partitions_and_batches_give_the_answer_of_a_table() {
    for mut rng in seeds(40) {
        let (events, delay) = (events(&mut rng), secs([0, 0, 3][rng.usize(..3)]));
        let arrival = Arrival::new(rng.fork());
        let all = [First::None, First::Repeats, First::Visits, First::KnownVisits, First::Throttle];
        // Where hosts share a key, only the delay says in which order its rows came.
        let fit = match (arrival.keeps_keys_in_order, delay.is_zero()) {
            (true, _) => 5,
            (false, true) => 4,
            (false, false) => 2,
        };
        let first = all[rng.usize(..fit)];
        let kinds: Vec<_> = (0..rng.usize(..=3)).map(|_| rng.u8(..KINDS)).collect();
        let known = |session: &Session| session.table_of(["", "k", "kkk"].map(String::from));

        let streamed = arrival.run(&events, &|session, rows| {
            let rows: Chain = rows.watermark(Event::at, delay).weaken();
            let begun = first_on_stream(first, rows.clone(), known(session));
            kinds.iter().fold(begun, |all, kind| on_stream(*kind, all, rows.clone()))
        });

        let session = Session::new().unwrap();
        let rows = session.table_of(events).watermark(Event::at, delay);
        let begun = first_on_table(first, rows.clone(), known(&session));
        let result = kinds.iter().fold(begun, |all, kind| on_table(*kind, all, rows.clone()));
        let expected = values(result.collect().unwrap());
        assert_same_rows(&values(streamed), &expected, &format!("{first:?}, then {kinds:?}"));
    }
}
