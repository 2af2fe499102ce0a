//! Seeded runs of events in random order, under random settings.

use fastrand::Rng;
use penstock_core::time::{micros, millis};

use super::model::Model;
use crate::execution::continuous::machine::{Config, MAX_OVERDUE_ROWS};
use crate::execution::run::Wakeup;

const SEEDS: u64 = 300;

/// Names the seed of a run that fails.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the seed was {}", self.0);
        }
    }
}

/// A query to which up to 300 things have happened.
fn disturbed(seed: &Seed) -> Model {
    let mut rng = Rng::with_seed(seed.0);
    let is_keyed = rng.bool();
    let mut model = Model::start(Config {
        interval: millis(rng.choice([0, 3, 20, 150]).unwrap()),
        buffers_rows: is_keyed,
        stages_rows: rng.bool(),
        idle_check_interval: rng.bool().then_some(millis(10)),
    });
    model.has_watermark = is_keyed && rng.bool();
    model.poll_after = rng.choice([None, Some(millis(0)), Some(millis(7))]).unwrap();
    // This has it poll, and so learn of `poll_after`.
    model.wake(Wakeup::Alarm);
    // The commit thread is quick in some runs, and far slower than the interval in others.
    let commit_odds = rng.u32(1..20);
    for _ in 0..rng.u32(..300) {
        match rng.u32(..100) {
            0..20 => drop(model.report()),
            20..25 => model.finish_ticks(),
            25..45 if rng.u32(..commit_odds) == 0 => drop(model.finish_commit()),
            45..60 => model.advance(micros(rng.u64(..4_000))),
            60..63 => model.advance_clocks(micros(rng.u64(..4_000)), millis(0)),
            63..66 => model.advance_clocks(millis(0), millis(rng.u64(..200))),
            66..74 => model.add_rows(rng.choice([1, MAX_OVERDUE_ROWS / 2]).unwrap()),
            74..78 => model.add_unread(1),
            78..82 => model.read(rng.usize(..3)),
            82..86 => model.add_batch(rng.usize(..5)),
            86..90 => model.request_catch_up(),
            90..92 => model.add_partition(),
            92 => model.refresh_table(),
            93..96 => {
                // Only a report brings news of a timer.
                let due = model.now.steady + millis(rng.u64(..30));
                let before = model.timer.replace(due);
                if !model.report() {
                    model.timer = before;
                }
            }
            _ => model.wake(Wakeup::Other),
        }
    }
    model
}

#[test]
fn once_input_ends_all_is_committed_and_every_request_is_answered() {
    for seed in (0..SEEDS).map(Seed) {
        let mut model = disturbed(&seed);
        let done = (0..1000).any(|_| {
            model.read(0);
            model.settle();
            model.advance(millis(5));
            model.is_all_committed() && !model.has_open_request() && model.timer.is_none()
        });
        assert!(done);
    }
}

#[test]
fn a_stop_at_any_moment_ends_the_query_while_the_clocks_stand_still() {
    for seed in (SEEDS..2 * SEEDS).map(Seed) {
        let mut model = disturbed(&seed);
        model.request_end();
        model.settle();
        assert!(model.has_ended());
    }
}
