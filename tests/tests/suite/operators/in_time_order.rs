//! `process .. in time order`, against a model that goes through the seconds one by one.

use penstock::prelude::*;

use super::model::{Event, cases, in_time_order};

/// Logs its calls, numbered, and starts again three seconds after a row that found it empty.
struct Log;

fn log(what: String, cx: &mut Context<Log>) {
    *cx.state() += 1;
    let count = *cx.state();
    cx.emit(format!("{} {count} {what} at {}", cx.key(), cx.watermark().as_secs()));
}

impl Process for Log {
    type Key = String;
    type In = Event;
    type State = u32;
    type Out = String;
    type Timers = EventTimers;

    fn on_row(&self, event: Event, cx: &mut Context<Self>) -> Result<(), BoxError> {
        if *cx.state() == 0 {
            cx.set_timer(event.at() + secs(3));
        }
        log(format!("row {}", event.id), cx);
        Ok(())
    }

    fn after_rows(&self, cx: &mut Context<Self>) -> Result<(), BoxError> {
        log("after rows".to_owned(), cx);
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut Context<Self>) -> Result<(), BoxError> {
        log("timer".to_owned(), cx);
        cx.clear();
        Ok(())
    }
}

fn expected_lines(events: Vec<&Event>) -> Vec<String> {
    let (mut lines, mut count, mut timer) = (Vec::new(), 0, None);
    for time in events[0].time..=events[events.len() - 1].time + 3 {
        let rows = events.iter().filter(|event| event.time == time);
        let mut calls = Vec::from_iter(rows.map(|event| format!("row {}", event.id)));
        if !calls.is_empty() {
            timer = timer.or(Some(time + 3));
            calls.push("after rows".to_owned());
        }
        let fires = timer.take_if(|timer| *timer == time).is_some();
        for what in calls.into_iter().chain(fires.then(|| "timer".to_owned())) {
            count += 1;
            lines.push(format!("{} {count} {what} at {time}", events[0].key));
        }
        count = if fires { 0 } else { count };
    }
    lines
}

#[test]
fn rows_and_timers_come_in_one_order() {
    for mut case in cases(24) {
        let with_last = |lines: Vec<String>| {
            let before = [None].into_iter().chain(lines.clone().into_iter().map(Some));
            lines.into_iter().zip(before)
        };
        let expected =
            Vec::from_iter(in_time_order(&case.left).map(expected_lines).flat_map(with_last));
        // The second step shows that what the processor emits at one time keeps its order too.
        check!(case, [Append], expected, |rows, _, _| stream_query! {
            from e in rows;
            group by e.key;
            process line = Log in time order;
            window preceding(1 rows);
            group by key = line.split(' ').next().unwrap_or_default();
            over before = lag(line);
            select (line, before);
        });
    }
}
