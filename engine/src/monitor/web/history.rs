//! The points of a run's charts. Batches that come quickly share a point, so that the charts of a
//! query with hundreds of batches a second still cover minutes.

use std::collections::VecDeque;

use serde::Serialize;

use crate::monitor::Progress;
use crate::monitor::metrics::watermark_lag;

/// How many points are kept.
const POINTS: usize = 600;
/// A point takes further batches until it covers this many milliseconds.
const SPAN: i64 = 1000;
/// The current rate is that of the points which ended within this many milliseconds.
const RECENT: i64 = 10_000;

/// The batches that ended after `from` and up to `to`, in milliseconds since 1970.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Point {
    from: i64,
    to: i64,
    batches: u64,
    input_rows: u64,
    output_rows: u64,
    total_batch_ms: u64,
    longest_batch_ms: u64,
    watermark_lag_seconds: Option<f64>,
    /// The greatest lag among the sources of each unit. Tables of one database share theirs, so lags do not add up.
    source_lag_bytes: Option<u64>,
    source_lag_records: Option<u64>,
    state_memory_bytes: u64,
    state_disk_bytes: u64,
}

#[derive(Serialize)]
pub(super) struct History {
    /// Where the newest point ends, and the next will start.
    #[serde(skip)]
    until: i64,
    points: VecDeque<Point>,
}

impl History {
    pub fn since(start: i64) -> Self {
        Self { until: start, points: VecDeque::new() }
    }

    pub fn add(&mut self, batch: &Progress, now: i64) {
        if self.points.back().is_none_or(|last| last.to - last.from >= SPAN) {
            if self.points.len() == POINTS {
                self.points.pop_front();
            }
            self.points.push_back(Point { from: self.until, ..Point::default() });
        }
        // The system's clock can be set back.
        self.until = self.until.max(now);
        let (point, state) = (self.points.back_mut().expect("one is open"), &batch.state_operators);
        point.to = self.until;
        point.batches += 1;
        point.input_rows += batch.num_input_rows;
        point.output_rows += batch.sinks.iter().map(|sink| sink.num_output_rows).sum::<u64>();
        point.total_batch_ms += batch.batch_duration;
        point.longest_batch_ms = point.longest_batch_ms.max(batch.batch_duration);
        point.watermark_lag_seconds = watermark_lag(batch);
        let lag_in = |unit| {
            let sources = batch.sources.iter().filter(|source| source.lag_unit == Some(unit));
            sources.filter_map(|source| source.lag).max()
        };
        point.source_lag_bytes = lag_in("bytes");
        point.source_lag_records = lag_in("records");
        point.state_memory_bytes = state.iter().map(|step| step.memory_used_bytes).sum();
        point.state_disk_bytes = state.iter().map(|step| step.spilled_bytes).sum();
    }

    /// Rows read in a second, lately.
    pub fn rate(&self, now: i64) -> f64 {
        let recent = self.points.iter().rev().take_while(|point| now - point.to < RECENT);
        let (rows, from) =
            recent.fold((0, now), |(rows, _), point| (rows + point.input_rows, point.from));
        rows as f64 * 1e3 / (now - from).max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quick_batches_share_points_of_which_the_oldest_go() {
        let mut history = History::since(0);
        let batch = Progress { num_input_rows: 5, ..Progress::default() };
        (1..=7000).for_each(|tenth| history.add(&batch, tenth * 100));
        let first = &history.points[0];
        assert_eq!(history.points.len(), POINTS);
        assert_eq!((first.from, first.to, first.input_rows), (100_000, 101_000, 50));
        assert_eq!([history.rate(700_000), history.rate(700_000 + RECENT)], [50.0, 0.0]);
    }
}
