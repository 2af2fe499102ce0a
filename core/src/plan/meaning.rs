//! What the saved state of a step means. A checkpoint holds this for each source and stateful step,
//! and gives a step its state only if the two agree.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::aspect::Aspect;
use super::kind::Kind;
use crate::time::show;
use crate::window::WindowSpec;

/// All that it takes to read a step's state rightly. Each `key` is the text of the key's schema,
/// which is only ever compared and shown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Meaning {
    /// A source, whose state is its offset and its ledger.
    Source {
        /// The kind of connector.
        connector: String,
    },
    /// `aggregate`.
    Aggregate(Aggregates),
    /// `top`, which is an aggregate that keeps the best rows.
    Top(Aggregates),
    /// A join of two streams.
    Join {
        /// Such as `inner` or `left`.
        kind: String,
        /// The type of its key.
        key: String,
        /// How near in time its rows must be.
        within: Within,
    },
    /// `distinct`. How long it remembers a key is no part of this: a change of that applies to the
    /// keys that come from then on.
    Distinct {
        /// The type of its key.
        key: String,
        /// Whether the watermark ever removes a key.
        forgets_keys: bool,
    },
    /// `process`.
    Process {
        /// The type of its key.
        key: String,
        /// Whether its rows wait for the watermark.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        in_time_order: bool,
    },
    /// `over`. The rows that wait hold each column's argument, so no column may be edited.
    Over {
        /// The type of its key.
        key: String,
        /// Its frame.
        frame: String,
        /// What each of its columns computes.
        columns: Vec<String>,
    },
    /// A join `as of` a time. How old a version may be, and the kind of join, are no part of this.
    AsOf {
        /// The type of its key.
        key: String,
        /// Whether its versions are those of a changing table.
        is_changing: bool,
    },
    /// `limit`.
    Limit,
    /// A step in changes mode. The steps after it have its rows, so no part of it may be edited.
    Changing {
        /// What sort of step it is.
        kind: Kind,
        /// All else that there is to say of it.
        computes: String,
    },
    /// The keys that an output in update mode has written, for a sink that deletes by key.
    Written,
}

/// The [`Meaning`] of an aggregate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aggregates {
    /// The type of its key.
    pub key: String,
    /// Its windows.
    pub windows: Option<WindowSpec>,
    /// Whether it has windows and is in complete mode, and so evicts none.
    pub keeps_closed_windows: bool,
    /// Its aggregates, in the query's order.
    pub columns: Vec<AggregateColumn>,
}

/// One aggregate of a step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AggregateColumn {
    /// What its state is stored under.
    pub name: String,
    /// See [`Aggregator::name`](crate::aggregate::Aggregator::name).
    pub computes: String,
}

/// How near in time the two rows of a joined pair must be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Within {
    /// They may be any time apart.
    AnyTime,
    /// The right row's time minus the left's lies in a range, in microseconds.
    Range {
        /// Its start.
        least: i64,
        /// Its end, which is included.
        greatest: i64,
    },
    /// They lie in one window.
    Window(WindowSpec),
}

impl fmt::Display for Within {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AnyTime => f.write_str("any time"),
            Self::Range { least, greatest } => write!(f, "{}..={}", show(*least), show(*greatest)),
            Self::Window(windows) => windows.fmt(f),
        }
    }
}

impl Meaning {
    /// The kind of step that has such state.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Source { .. } => Kind::Source,
            Self::Aggregate(_) => Kind::Aggregate,
            Self::Top(_) => Kind::Top,
            Self::Join { .. } => Kind::Join,
            Self::Distinct { .. } => Kind::Distinct,
            Self::Process { .. } => Kind::Process,
            Self::Over { .. } => Kind::Over,
            Self::AsOf { .. } => Kind::AsOf,
            Self::Limit => Kind::Limit,
            Self::Changing { kind, .. } => *kind,
            Self::Written => Kind::Result,
        }
    }

    /// The type of its key, if it has one.
    pub fn key(&self) -> Option<&str> {
        match self {
            Self::Aggregate(Aggregates { key, .. })
            | Self::Top(Aggregates { key, .. })
            | Self::Join { key, .. }
            | Self::Distinct { key, .. }
            | Self::Over { key, .. }
            | Self::AsOf { key, .. }
            | Self::Process { key, .. } => Some(key),
            Self::Source { .. } | Self::Limit | Self::Changing { .. } | Self::Written => None,
        }
    }

    /// Its windows and aggregates, if it is an aggregate or `top`.
    pub fn aggregates(&self) -> Option<&Aggregates> {
        match self {
            Self::Aggregate(aggregates) | Self::Top(aggregates) => Some(aggregates),
            _ => None,
        }
    }

    /// Each of its parts as text, but for its kind: to be shown, and to say which has changed.
    pub fn aspects(&self) -> Vec<(Aspect, String)> {
        let key = self.key().map(|key| (Aspect::Key, key.to_owned()));
        let mut aspects = Vec::from_iter(key);
        match self {
            Self::Source { connector } => aspects.push((Aspect::Connector, connector.clone())),
            Self::Aggregate(aggregates) | Self::Top(aggregates) => {
                let windows = aggregates.windows.as_ref().map(ToString::to_string);
                aspects.push((Aspect::Window, windows.unwrap_or_else(|| "none".to_owned())));
                if aggregates.keeps_closed_windows {
                    aspects.push((Aspect::Mode, "complete".to_owned()));
                }
                for AggregateColumn { name, computes } in &aggregates.columns {
                    aspects.push((Aspect::Aggregate(name.clone()), computes.clone()));
                }
            }
            Self::Join { kind, within, .. } => {
                aspects.insert(0, (Aspect::JoinKind, kind.clone()));
                aspects.push((Aspect::Within, within.to_string()));
            }
            Self::Distinct { forgets_keys, .. } => {
                aspects.push((Aspect::ForgetsKeys, forgets_keys.to_string()));
            }
            Self::Changing { computes, .. } => {
                aspects.push((Aspect::Mode, "changes".to_owned()));
                aspects.push((Aspect::Computes, computes.clone()));
            }
            Self::Process { in_time_order: true, .. } => {
                aspects.push((Aspect::Other("order".to_owned()), "by time".to_owned()));
            }
            Self::Over { frame, columns, .. } => {
                aspects.push((Aspect::Window, frame.clone()));
                aspects.push((Aspect::Computes, columns.join(", ")));
            }
            Self::AsOf { is_changing, .. } => {
                let versions = if *is_changing { "a changing table" } else { "a stream" };
                aspects.push((Aspect::Other("right side".to_owned()), versions.to_owned()));
            }
            Self::Process { .. } | Self::Limit | Self::Written => {}
        }
        aspects
    }

    /// Its aspects, and its kind among them.
    pub fn all_aspects(&self) -> impl Iterator<Item = (Aspect, String)> + use<> {
        [(Aspect::Step, self.kind().to_string())].into_iter().chain(self.aspects())
    }
}

impl fmt::Display for Meaning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.aspects().into_iter().map(|(aspect, text)| format!("{aspect}: {text}"));
        f.write_str(&Vec::from_iter(shown).join("; "))
    }
}
