//! What the machine does, action by action, in each situation that it is built for.

use penstock_core::time::{Timestamp, micros, millis, secs};

use super::model::Model;
use crate::execution::continuous::machine::Action::{
    self, CheckForChanges, Commit, OpenReaders, OpenTick, Poll,
};
use crate::execution::continuous::machine::{
    Config, MAX_OVERDUE_ROWS, SHORTEST_IDLE_EPOCH, SHORTEST_TICK,
};
use crate::execution::run::Wakeup;

const CLOSE: Action = Action::CloseTick { ends_epoch: false };
const END_EPOCH: Action = Action::CloseTick { ends_epoch: true };
const IDLE: Action = Action::ReportIdle { met: None };
const ANSWER: Action = Action::ReportIdle { met: Some(1) };

const STATELESS: Config = Config {
    interval: secs(1),
    buffers_rows: false,
    stages_rows: false,
    idle_check_interval: None,
};
const KEYED: Config = Config { buffers_rows: true, ..STATELESS };
const STAGED: Config = Config { stages_rows: true, ..STATELESS };

fn started(config: Config) -> Model {
    let mut model = Model::start(config);
    assert_eq!(model.actions(), [OpenReaders, OpenTick, Poll]);
    model
}

/// A query whose first epoch is being committed, a second after its start.
fn committing(config: Config) -> Model {
    let mut model = started(config);
    model.add_rows(1);
    model.advance(secs(1));
    model.report();
    assert_eq!(model.actions(), [CheckForChanges, END_EPOCH, OpenTick, Commit]);
    model
}

#[test]
fn a_stateless_query_closes_a_tick_only_to_end_an_epoch() {
    let mut model = started(STATELESS);
    model.add_rows(1);
    model.advance(millis(999));
    assert_eq!(model.actions(), []);
    model.advance(millis(1));
    assert_eq!(model.actions(), [CheckForChanges, END_EPOCH, OpenTick]);
    model.settle();
    assert_eq!(model.actions(), [Commit]);
    assert!(model.is_all_committed());
}

#[test]
fn an_idle_query_commits_nothing_and_seldom_wakes() {
    let mut model = started(Config { interval: millis(1), ..STATELESS });
    model.advance(SHORTEST_IDLE_EPOCH - micros(1));
    assert_eq!(model.actions(), []);
    model.advance(micros(1));
    assert_eq!(model.actions(), [CheckForChanges, IDLE]);
}

#[test]
fn rows_flow_while_a_commit_is_in_flight_and_their_epoch_waits_for_it() {
    let mut model = committing(STATELESS);
    model.add_rows(1);
    model.advance(secs(5));
    assert_eq!(model.actions(), []);
    assert!(model.has_open_tick());
    model.finish_commit();
    assert_eq!(model.actions(), [CheckForChanges, END_EPOCH, OpenTick]);
}

#[test]
fn a_large_overdue_epoch_pauses_the_readers_until_the_commit_is_done() {
    let mut model = committing(STAGED);
    model.add_rows(MAX_OVERDUE_ROWS - 1);
    model.advance(secs(1));
    model.report();
    assert_eq!(model.actions(), [CLOSE, OpenTick]);
    model.add_rows(1);
    model.advance(SHORTEST_TICK);
    model.report();
    assert_eq!(model.actions(), [CLOSE, OpenTick, CLOSE]);
    assert!(!model.has_open_tick());
    model.finish_commit();
    assert_eq!(model.actions(), [OpenTick, CheckForChanges, END_EPOCH, OpenTick]);
}

#[test]
fn a_keyed_tick_is_closed_once_it_has_rows_and_is_a_millisecond_old() {
    let mut model = started(KEYED);
    model.add_rows(1);
    model.advance(SHORTEST_TICK - micros(1));
    assert_eq!(model.actions(), []);
    model.advance(micros(1));
    assert_eq!(model.actions(), [CLOSE, OpenTick]);

    model.settle();
    model.advance(millis(50));
    assert_eq!(model.actions(), []);
    model.add_rows(1);
    assert_eq!(model.actions(), [CLOSE, OpenTick]);
}

#[test]
fn keyed_ticks_go_on_while_a_manual_clock_stands_still() {
    let mut model = started(KEYED);
    model.add_rows(1);
    model.advance_clocks(secs(5), secs(0));
    assert_eq!(model.actions(), [CLOSE, OpenTick]);
}

#[test]
fn a_third_tick_is_not_closed_until_the_first_is_reported() {
    let mut model = started(KEYED);
    for _ in 0..3 {
        model.add_rows(1);
        model.advance(SHORTEST_TICK);
    }
    assert_eq!(model.actions(), [CLOSE, OpenTick, CLOSE, OpenTick]);
    model.report();
    assert_eq!(model.actions(), [CLOSE, OpenTick]);
}

#[test]
fn a_watermark_that_has_moved_gets_a_tick_without_further_rows() {
    let mut model = started(KEYED);
    model.has_watermark = true;
    model.add_rows(1);
    // One tick has the row, the next was opened before its report, and the third has the watermark.
    for _ in 0..5 {
        model.advance(SHORTEST_TICK);
        model.settle();
    }
    assert_eq!(model.actions(), [CLOSE, OpenTick].repeat(3));
}

#[test]
fn a_timer_gets_a_tick_when_it_is_due_and_its_epoch_is_committed() {
    let mut model = started(KEYED);
    model.timer = Some(Timestamp::from_millis(300));
    model.wake(Wakeup::Other);
    model.advance(millis(299));
    assert_eq!(model.actions(), []);
    model.advance(millis(1));
    model.settle();
    model.advance(millis(700));
    assert_eq!(model.actions(), [CLOSE, OpenTick, CheckForChanges, END_EPOCH, OpenTick]);
}

#[test]
fn an_idle_watermark_gets_an_empty_tick_at_each_check() {
    let mut model = started(Config { idle_check_interval: Some(millis(10)), ..KEYED });
    for _ in 0..30 {
        model.advance(millis(1));
        model.settle();
    }
    assert_eq!(model.actions(), [CLOSE, OpenTick].repeat(3));
}

#[test]
fn a_polled_batch_is_read_at_once_and_the_next_waits_for_its_reports() {
    let mut model = started(STATELESS);
    model.add_batch(1);
    model.add_batch(1);
    assert_eq!(model.actions(), [Poll, CLOSE, OpenTick, CLOSE, OpenTick]);
    model.report();
    assert_eq!(model.actions(), []);
    model.report();
    assert_eq!(model.actions(), [Poll, CLOSE, OpenTick, CLOSE, OpenTick]);
}

#[test]
fn a_source_is_polled_as_often_as_it_asks() {
    let mut model = started(STATELESS);
    model.poll_after = Some(millis(10));
    model.wake(Wakeup::Alarm);
    for _ in 0..25 {
        model.advance(millis(1));
    }
    assert_eq!(model.actions(), [Poll; 3]);
}

#[test]
fn an_epoch_that_is_due_goes_before_a_poll_that_is_due() {
    let mut model = started(STATELESS);
    model.poll_after = Some(secs(1));
    model.wake(Wakeup::Alarm);
    model.add_rows(1);
    model.advance(secs(1));
    model.report();
    assert_eq!(model.actions(), [Poll, CheckForChanges, END_EPOCH, OpenTick, Commit, Poll]);
}

#[test]
fn an_epoch_that_is_due_ends_between_two_batches_of_a_backlog() {
    let mut model = started(STATELESS);
    model.add_batch(5);
    model.add_batch(5);
    model.advance(secs(1));
    model.actions();
    model.settle();
    let mut actions = model.actions();
    actions.retain(|action| [Poll, END_EPOCH, Commit].contains(action));
    assert_eq!(actions, [END_EPOCH, Commit, Poll, Poll]);
}

#[test]
fn a_catch_up_request_waits_for_a_later_empty_tick_and_a_commit_but_not_for_the_interval() {
    let mut model = started(STATELESS);
    model.add_unread(1);
    model.request_catch_up();
    assert_eq!(model.actions(), [Poll]);
    model.advance(SHORTEST_TICK);
    model.settle();
    assert_eq!(model.actions(), [CLOSE, OpenTick]);
    model.advance(SHORTEST_TICK);
    model.report();
    model.report();
    assert_eq!(model.actions(), [CLOSE, OpenTick, CheckForChanges, END_EPOCH, OpenTick, Commit]);
    model.finish_commit();
    assert_eq!(model.actions(), [CheckForChanges, ANSWER]);
}

#[test]
fn an_empty_tick_from_before_a_catch_up_request_does_not_answer_it() {
    let mut model = started(Config { idle_check_interval: Some(millis(10)), ..KEYED });
    model.advance(SHORTEST_TICK);
    model.finish_ticks();
    model.add_unread(1);
    model.request_catch_up();
    model.report();
    assert_eq!(model.actions(), [CLOSE, OpenTick, Poll]);
}

#[test]
fn a_catch_up_request_waits_for_the_rows_of_a_new_partition() {
    let mut model = started(STATELESS);
    model.add_partition();
    model.request_catch_up();
    for _ in 0..10 {
        model.advance(SHORTEST_TICK);
        model.settle();
    }
    assert!(model.actions().contains(&ANSWER) && model.is_all_committed());
}

#[test]
fn new_partitions_are_opened_between_two_epochs() {
    let mut model = started(STATELESS);
    model.add_partition();
    model.advance(secs(1));
    assert_eq!(model.actions(), [CheckForChanges, END_EPOCH]);
    model.report();
    assert_eq!(model.actions(), [Commit, OpenReaders, OpenTick]);
}

#[test]
fn a_new_version_of_a_table_ends_even_an_empty_epoch() {
    let mut model = started(STATELESS);
    model.refresh_table();
    model.advance(secs(1));
    assert_eq!(model.actions(), [CheckForChanges, END_EPOCH, OpenTick]);
}

#[test]
fn a_stop_or_drain_commits_all_of_a_planned_batch_and_plans_no_other() {
    let mut model = started(STATELESS);
    model.add_batch(5);
    model.actions();
    model.request_end();
    model.settle();
    let actions = model.actions();
    assert!(actions.ends_with(&[END_EPOCH, Commit]) && !actions.contains(&Poll));
    assert!(model.has_ended() && model.is_all_committed());
}

#[test]
fn a_stop_waits_for_the_commit_in_flight() {
    let mut model = committing(STATELESS);
    model.add_rows(1);
    model.request_end();
    assert_eq!(model.actions(), []);
    model.settle();
    assert_eq!(model.actions(), [END_EPOCH, Commit]);
    assert!(model.has_ended() && model.is_all_committed());
}
