//! The options of a format that is chosen by its name.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::time::read_shown;

/// The options of a format. Names ignore case and underscores, so Spark's `maxFilesPerTrigger`
/// is `max_files_per_trigger`.
#[derive(Clone, Default)]
pub struct Options {
    /// Each name as it was written, and its value, by folded name.
    given: BTreeMap<String, (String, String)>,
    /// The source or sink that they are for, once they are resolved.
    of: Option<String>,
}

fn folded(name: &str) -> String {
    name.to_lowercase().replace('_', "")
}

impl Options {
    pub(crate) fn set(&mut self, name: &str, value: String) {
        self.given.insert(folded(name), (name.to_owned(), value));
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<String> {
        self.given.remove(&folded(name)).map(|(_, value)| value)
    }

    /// Adds those of a session's `defaults` that are among `known` and not set here, and refuses
    /// an option of its own that is not. A session's settings serve both source and sink.
    pub(crate) fn resolve(
        mut self,
        defaults: Option<&Self>,
        known: &[&str],
        of: &str,
    ) -> Result<Self> {
        let is_known = |name: &str| {
            known.iter().any(|known| match known.strip_suffix('*') {
                Some(prefix) => name.starts_with(&folded(prefix)),
                None => folded(known) == name,
            })
        };
        if let Some((_, (name, _))) = self.given.iter().find(|(name, _)| !is_known(name)) {
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            let message = format!("unknown option `{name}` for {of}; its options are: {known}");
            return Err(Error::new(ErrorKind::Query, message));
        }
        for (name, value) in defaults.iter().flat_map(|defaults| &defaults.given) {
            if is_known(name) {
                self.given.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
        Ok(Self { of: Some(of.to_owned()), ..self })
    }

    /// The option `name`, parsed, if it is set.
    pub fn get<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<Option<T>> {
        let parse = |(given, value): &(String, String)| {
            let wrong = |error| format!("the option `{given}` cannot be {value:?}: {error}");
            value.parse().map_err(|error| Error::new(ErrorKind::Query, wrong(error)))
        };
        self.given.get(&folded(name)).map(parse).transpose()
    }

    pub(crate) fn duration(&self, name: &str) -> Result<Option<Duration>> {
        Ok(self.get(name)?.map(|Time(time)| time))
    }

    /// The options whose names start with `prefix`, each with the rest of its name as it was given.
    /// A provider takes such a family by listing `prefix*` among its options.
    pub fn with_prefix<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.given.values().filter_map(move |(name, value)| {
            let (start, rest) = name.split_at_checked(prefix.len())?;
            start.eq_ignore_ascii_case(prefix).then_some((rest, value.as_str()))
        })
    }

    /// The option `name`, parsed, or an error that asks for it.
    pub fn require<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<T> {
        let missing = || {
            let by = self.of.as_ref().map(|of| format!(" by {of}")).unwrap_or_default();
            Error::new(ErrorKind::Query, format!("the option `{name}` is required{by}"))
        };
        self.get(name)?.ok_or_else(missing)
    }
}

/// A duration as a query writes it, such as `10s`.
struct Time(Duration);

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(0));
        let micros = read_shown(&[number.trim(), unit].concat());
        let time = micros.and_then(|it| it.try_into().ok()).map(Duration::from_micros).map(Self);
        time.ok_or("expected a duration such as 500ms, 10s, 5min, 2h or 1d")
    }
}

/// Shows names alone, since a value may be a secret.
impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.given.values().map(|(name, _)| name)).finish()
    }
}

#[cfg(test)]
mod tests {
    use penstock_core::time::{micros, secs, show, to_micros};

    use super::*;
    use crate::fuzz::fuzz_text;

    fn duration(text: &str) -> Option<Duration> {
        text.parse().ok().map(|Time(time)| time)
    }

    #[test]
    fn a_duration_has_the_units_of_a_query() {
        assert_eq!(["250us", " 10 s"].map(duration), [Some(micros(250)), Some(secs(10))]);
        assert_eq!(["-1s", "1 0s", "10", "s", ""].map(duration), [None; 5]);
    }

    #[test]
    fn fuzz_durations() {
        fuzz_text(&["250us", "500ms", "10 s", "5min", "2h", "1d"], |text| {
            let Some(time) = duration(text) else { return false };
            assert_eq!(duration(&show(to_micros(time))), Some(time));
            true
        });
    }
}
