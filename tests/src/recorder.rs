//! A global recorder for the `metrics` crate, as an application would install.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Once};

use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder,
    SharedString, Unit,
};

/// A series: its name, and its labels in order. A histogram is a `_count` and a `_sum`.
pub type Series = (String, Vec<(String, String)>);

static VALUES: Mutex<BTreeMap<Series, f64>> = Mutex::new(BTreeMap::new());
static WATCHED: Mutex<Vec<String>> = Mutex::new(Vec::new());
static HELP: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// Installs the recorder, if that has not been done, and has it keep the series of this query.
/// Those of other tests' queries would only slow them.
pub fn watch(query: &str) {
    WATCHED.lock().unwrap().push(query.to_owned());
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| metrics::set_global_recorder(Keeper).expect("there is no other"));
}

/// The series of the query with this name.
pub fn recorded(query: &str) -> BTreeMap<Series, f64> {
    let mut values = VALUES.lock().unwrap().clone();
    values.retain(|(_, labels), _| labels[0] == ("query".to_owned(), query.to_owned()));
    values
}

/// The description of each metric.
pub fn described() -> BTreeMap<String, String> {
    HELP.lock().unwrap().clone()
}

struct Keeper;

struct Handle(Key);

impl Handle {
    fn of(key: &Key) -> Option<Arc<Self>> {
        let query = key.labels().next()?.value();
        let watched = WATCHED.lock().unwrap().iter().any(|name| name == query);
        watched.then(|| Arc::new(Self(key.clone())))
    }

    fn change(&self, suffix: &str, change: impl FnOnce(f64) -> f64) {
        let labels = self.0.labels().map(|label| (label.key().into(), label.value().into()));
        let mut values = VALUES.lock().unwrap();
        let series = (format!("{}{suffix}", self.0.name()), labels.collect());
        let value = values.entry(series).or_default();
        *value = change(*value);
    }
}

impl CounterFn for Handle {
    fn increment(&self, by: u64) {
        self.change("", |value| value + by as f64);
    }

    fn absolute(&self, to: u64) {
        self.change("", |value| value.max(to as f64));
    }
}

impl GaugeFn for Handle {
    fn increment(&self, by: f64) {
        self.change("", |value| value + by);
    }

    fn decrement(&self, by: f64) {
        self.change("", |value| value - by);
    }

    fn set(&self, to: f64) {
        self.change("", |_| to);
    }
}

impl HistogramFn for Handle {
    fn record(&self, value: f64) {
        self.change("_count", |count| count + 1.0);
        self.change("_sum", |sum| sum + value);
    }
}

impl Recorder for Keeper {
    fn describe_counter(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        HELP.lock().unwrap().insert(name.as_str().to_owned(), help.to_string());
    }

    fn describe_gauge(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.describe_counter(name, unit, help);
    }

    fn describe_histogram(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.describe_counter(name, unit, help);
    }

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Handle::of(key).map_or_else(Counter::noop, |handle| Counter::from_arc(handle))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Handle::of(key).map_or_else(Gauge::noop, |handle| Gauge::from_arc(handle))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Handle::of(key).map_or_else(Histogram::noop, |handle| Histogram::from_arc(handle))
    }
}
