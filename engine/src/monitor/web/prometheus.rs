//! The current value of each series, for `/metrics`. The `prometheus` crate keeps the values and
//! writes the text, with backslashes, quotes and line breaks in labels escaped.

use std::collections::HashMap;

use prometheus::core::Collector;
use prometheus::{Gauge, Histogram, HistogramOpts, IntCounter, Opts, Registry, TextEncoder};

use crate::monitor::listener::QueryEvent;
use crate::monitor::metrics::{Change, Kind, Labels, Metric, measure};

/// The upper bounds of a histogram's buckets, in seconds.
const BOUNDS: [f64; 15] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];

/// One metric with one set of labels. The crate's own `MetricVec` is not used, since it hashes the
/// labels' values with nothing between them: query `a`, step `bc` would be query `ab`, step `c`.
enum Series {
    Counter(IntCounter),
    Gauge(Gauge),
    Histogram(Histogram),
}

impl Series {
    fn new(metric: &Metric, labels: &Labels) -> Self {
        let labels = labels.iter().map(|(name, value)| ((*name).to_owned(), value.clone()));
        let options = Opts::new(metric.name, metric.help).const_labels(labels.collect());
        let series = match metric.kind {
            Kind::Counter => IntCounter::with_opts(options).map(Self::Counter),
            Kind::Gauge => Gauge::with_opts(options).map(Self::Gauge),
            Kind::Histogram => {
                let options = HistogramOpts::from(options).buckets(BOUNDS.into());
                Histogram::with_opts(options).map(Self::Histogram)
            }
        };
        series.expect("the names of metrics and labels are valid")
    }

    fn apply(&self, change: Change) {
        match (self, change) {
            (Self::Counter(counter), Change::Count(by)) => counter.inc_by(by),
            (Self::Gauge(gauge), Change::Set(to)) => gauge.set(to),
            (Self::Gauge(gauge), Change::Move(by)) => gauge.add(by),
            (Self::Histogram(histogram), Change::Observe(value)) => histogram.observe(value),
            _ => unreachable!("a metric is changed as its kind allows"),
        }
    }

    fn collector(&self) -> Box<dyn Collector> {
        match self {
            Self::Counter(counter) => Box::new(counter.clone()),
            Self::Gauge(gauge) => Box::new(gauge.clone()),
            Self::Histogram(histogram) => Box::new(histogram.clone()),
        }
    }
}

/// All the series of a session, by the metric's name and the labels.
#[derive(Default)]
pub(super) struct Exporter(HashMap<(&'static str, Labels), Series>);

impl Exporter {
    pub fn record(&mut self, event: &QueryEvent) {
        measure(event, |metric, labels, change| {
            let entry = self.0.entry((metric.name, labels));
            entry.or_insert_with_key(|(_, labels)| Series::new(metric, labels)).apply(change);
        });
    }

    /// Drops the series whose label `query` has this value.
    pub fn forget(&mut self, query: &str) {
        self.0.retain(|(_, labels), _| labels[0].1 != query);
    }

    /// Prometheus's text format.
    pub fn text(&self) -> String {
        let registry = Registry::new();
        for series in self.0.values() {
            registry.register(series.collector()).expect("a metric always has the same labels");
        }
        TextEncoder::new().encode_to_string(&registry.gather()).expect("no metric is empty")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::Progress;

    fn record(exporter: &mut Exporter, query: &str, batch_duration: u64) {
        let batch = Progress { id: query.into(), batch_duration, ..Progress::default() };
        exporter.record(&QueryEvent::Progress(batch.into()));
    }

    #[test]
    fn a_bucket_counts_all_up_to_its_bound() {
        let mut exporter = Exporter::default();
        for batch_duration in [250, 500, 400_000] {
            record(&mut exporter, "q", batch_duration);
        }
        let text = exporter.text();
        for (bound, count) in [("0.1", 0), ("0.25", 1), ("0.5", 2), ("300", 2), ("+Inf", 3)] {
            let line = format!("_seconds_bucket{{query=\"q\",le=\"{bound}\"}} {count}\n");
            assert!(text.contains(&line), "{line} is not in {text}");
        }
        assert!(text.contains("penstock_batch_duration_seconds_sum{query=\"q\"} 400.75\n"));
    }

    #[test]
    fn a_backslash_in_a_label_is_never_taken_for_an_escape() {
        let mut exporter = Exporter::default();
        let names = [("a\n", r"a\n"), (r"a\n", r"a\\n"), (r#"a\""#, r#"a\\\""#)];
        names.iter().for_each(|(name, _)| record(&mut exporter, name, 0));
        let text = exporter.text();
        assert!(text.contains("# TYPE penstock_batches_total counter\n"), "{text}");
        for (_, escaped) in names {
            let line = format!("penstock_batches_total{{query=\"{escaped}\"}} 1\n");
            assert!(text.contains(&line), "{line} is not in {text}");
        }
    }
}
