//! The current value of each series, and Prometheus's text format.
//!
//! `metrics-exporter-prometheus` takes a backslash in a label for an escape that has been made
//! already, which would change a user's text, and could give two queries one series.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use crate::monitor::QueryEvent;
use crate::monitor::metrics::{Change, Kind, Labels, Metric, measure};

/// The upper bounds of a histogram's buckets, in seconds.
const BOUNDS: [f64; 15] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];

#[derive(Default)]
struct Value {
    /// A counter's value, or a histogram's count.
    count: u64,
    /// A gauge's value, or a histogram's sum.
    sum: f64,
    at_most: [u64; BOUNDS.len()],
}

#[derive(Default)]
pub(super) struct Series(BTreeMap<&'static Metric, BTreeMap<Labels, Value>>);

impl Series {
    pub fn record(&mut self, event: &QueryEvent) {
        measure(event, |metric, labels, change| {
            let value = self.0.entry(metric).or_default().entry(labels).or_default();
            match change {
                Change::Count(by) => value.count += by,
                Change::Set(to) => value.sum = to,
                Change::Move(by) => value.sum += by,
                Change::Observe(seconds) => {
                    (value.count, value.sum) = (value.count + 1, value.sum + seconds);
                    for (count, bound) in value.at_most.iter_mut().zip(BOUNDS) {
                        *count += u64::from(seconds <= bound);
                    }
                }
            }
        });
    }

    pub fn forget(&mut self, query: &str) {
        self.0.values_mut().for_each(|series| series.retain(|labels, _| labels[0].1 != query));
    }
}

fn written(labels: &Labels) -> String {
    let pair = |(name, value): &(&str, String)| {
        let value = value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        format!("{name}=\"{value}\"")
    };
    labels.iter().map(pair).collect::<Vec<_>>().join(",")
}

impl Display for Series {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (Metric { name, kind, help }, series) in &self.0 {
            let word = match kind {
                Kind::Counter => "counter",
                Kind::Gauge => "gauge",
                Kind::Histogram => "histogram",
            };
            writeln!(f, "# HELP {name} {help}\n# TYPE {name} {word}")?;
            for (labels, Value { count, sum, at_most }) in series {
                let labels = written(labels);
                match kind {
                    Kind::Counter => writeln!(f, "{name}{{{labels}}} {count}")?,
                    Kind::Gauge => writeln!(f, "{name}{{{labels}}} {sum}")?,
                    Kind::Histogram => {
                        for (bound, count) in BOUNDS.iter().zip(at_most) {
                            writeln!(f, "{name}_bucket{{{labels},le=\"{bound}\"}} {count}")?;
                        }
                        writeln!(f, "{name}_bucket{{{labels},le=\"+Inf\"}} {count}")?;
                        writeln!(f, "{name}_sum{{{labels}}} {sum}")?;
                        writeln!(f, "{name}_count{{{labels}}} {count}")?;
                    }
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::Progress;

    #[test]
    fn a_bucket_counts_all_up_to_its_bound() {
        let mut series = Series::default();
        for batch_duration in [250, 500, 400_000] {
            let batch = Progress { id: "q".into(), batch_duration, ..Progress::default() };
            series.record(&QueryEvent::Progress(batch.into()));
        }
        let text = series.to_string();
        for (bound, count) in [("0.1", 0), ("0.25", 1), ("0.5", 2), ("300", 2), ("+Inf", 3)] {
            let line = format!("_seconds_bucket{{query=\"q\",le=\"{bound}\"}} {count}\n");
            assert!(text.contains(&line), "{line} is not in {text}");
        }
        assert!(text.contains("penstock_batch_duration_seconds_sum{query=\"q\"} 400.75\n"));
    }
}
