//! Reads the steps of a commit of format 1, which describes each by a map of texts.
//!
//! A run's first commit is of the present format, and takes the place of the old one at once. The
//! state's files need no such step: each operator reads a key of format 1, and saves it anew when
//! it next changes. So a migration that is cut short leaves a whole checkpoint of either format.

use std::collections::BTreeMap;

use penstock_core::plan::{AggregateColumn, Aggregates, Aspect, Meaning, Within};
use penstock_core::time::read_shown;
use penstock_core::window::{Period, WindowSpec};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

type Texts = BTreeMap<Aspect, String>;

#[derive(Deserialize)]
#[serde(untagged)]
enum Saved {
    Format1(Texts),
    Typed(Meaning),
}

/// Reads the meanings of a commit's steps, in either format.
pub(super) fn meanings<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<BTreeMap<String, Meaning>, D::Error> {
    let typed = |(id, saved): (String, Saved)| match saved {
        Saved::Typed(meaning) => Ok((id, meaning)),
        // Having been read, it must give the same texts again.
        Saved::Format1(texts) => match meaning(&texts) {
            Some(meaning) if Texts::from_iter(meaning.all_aspects()) == texts => Ok((id, meaning)),
            _ => Err(D::Error::custom(format_args!("step `{id}` is of an unknown sort"))),
        },
    };
    BTreeMap::deserialize(input)?.into_iter().map(typed).collect()
}

fn meaning(texts: &Texts) -> Option<Meaning> {
    let text = |aspect| texts.get(&aspect).cloned();
    let aggregates = || {
        let column = |(aspect, computes): (&Aspect, &String)| {
            Some(AggregateColumn {
                name: aspect.aggregate()?.to_owned(),
                computes: computes.clone(),
            })
        };
        Some(Aggregates {
            key: text(Aspect::Key)?,
            windows: windows(&text(Aspect::Window)?),
            keeps_closed_windows: texts.contains_key(&Aspect::Mode),
            columns: texts.iter().filter_map(column).collect(),
        })
    };
    Some(match &*text(Aspect::Step)? {
        "source" => Meaning::Source { connector: text(Aspect::Connector)? },
        "aggregate" => Meaning::Aggregate(aggregates()?),
        "top" => Meaning::Top(aggregates()?),
        "join" => Meaning::Join {
            kind: text(Aspect::JoinKind)?,
            key: text(Aspect::Key)?,
            within: within(&text(Aspect::Within)?)?,
        },
        "distinct" => Meaning::Distinct {
            key: text(Aspect::Key)?,
            forgets_keys: text(Aspect::ForgetsKeys)?.parse().ok()?,
        },
        "process" => Meaning::Process { key: text(Aspect::Key)?, in_time_order: false },
        "limit" => Meaning::Limit,
        _ => return None,
    })
}

fn within(text: &str) -> Option<Within> {
    Some(match text.split_once("..=") {
        Some((least, greatest)) => {
            Within::Range { least: read_shown(least)?, greatest: read_shown(greatest)? }
        }
        None => windows(text).map_or(Within::AnyTime, Within::Window),
    })
}

/// Reads such text as `sliding(1min, every 10s, offset 5s)`.
fn windows(text: &str) -> Option<WindowSpec> {
    let (kind, arguments) = text.strip_suffix(')')?.split_once('(')?;
    let arguments: Vec<_> = arguments.split(", ").collect();
    let named =
        |name| arguments.iter().find_map(|argument| read_shown(argument.strip_prefix(name)?));
    Some(match (kind, &arguments[..]) {
        ("tumbling" | "sliding", [size, ..]) => {
            let size = read_shown(size)?;
            let (slide, offset) = (named("every ").unwrap_or(size), named("offset ").unwrap_or(0));
            WindowSpec::Fixed { size, slide, offset }
        }
        ("calendar", [period, zone]) => {
            let periods = [Period::Day, Period::Week, Period::Month];
            let period = periods.into_iter().find(|known| format!("{known:?}") == *period)?;
            WindowSpec::Calendar { period, zone: zone.trim_matches('"').to_owned() }
        }
        ("session", [gap]) => WindowSpec::Sessions { gap: read_shown(gap) },
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(step: &Value) -> Result<Meaning, serde_json::Error> {
        Ok(meanings(json!({ "a": step }))?.remove("a").unwrap())
    }

    #[test]
    fn every_window_and_bound_of_format_1_is_read() {
        let windows = [
            "tumbling(90s)",
            "tumbling(1d, offset 6h)",
            "sliding(1min, every 1500ms, offset 7us)",
            "calendar(Week, \"America/Argentina/Buenos_Aires\")",
        ];
        let aggregates = windows.into_iter().chain(["none", "session(5min)", "session(per row)"]);
        let aggregates = aggregates.map(|window| {
            json!({"step": "aggregate", "key": "u8", "window": window, "aggregate a b": "count"})
        });
        let bounds =
            windows.into_iter().chain(["any time", "-2s..=0s", "0s..=9223372036854775807us"]);
        let joins = bounds
            .map(|within| json!({"step": "join", "kind": "left", "key": "u8", "within": within}));
        for step in aggregates.chain(joins) {
            let meaning = read(&step).unwrap();
            assert_eq!(json!(Texts::from_iter(meaning.all_aspects())), step);
            assert_eq!(read(&json!(meaning)).unwrap(), meaning);
        }
    }

    #[test]
    fn text_that_format_1_never_wrote_is_an_error() {
        for window in ["hopping(5s)", "tumbling(soon)", "session(later)"] {
            let error = read(&json!({"step": "top", "key": "u8", "window": window})).unwrap_err();
            assert!(error.to_string().contains("step `a` is of an unknown sort"), "{error}");
        }
    }
}
