use std::fmt;

use serde::{Deserialize, Serialize};

/// What sort of step a node is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the others are named after their methods")]
pub enum Kind {
    Source,
    Map,
    Union,
    Watermark,
    EventTime,
    Aggregate,
    Top,
    Distinct,
    Process,
    Latest,
    Over,
    /// A join `as of` a time.
    AsOf,
    /// A step that awaits something for each row.
    Call,
    /// A join of two streams, or of two tables.
    Join,
    /// A join of a stream with a table.
    Lookup,
    Sort,
    Limit,
    /// The last step before a sink that can take rows back.
    Result,
    /// Says which fields of a source the query reads.
    Fields,
    /// The part of a keyed step that finds each row's key.
    Keys,
    /// The part of a keyed step that drops late rows and picks each row's worker.
    Send,
}

impl Kind {
    /// The word that steps without a name are called by. Checkpoints hold those names.
    pub fn word(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Map => "map",
            Self::Union => "union",
            Self::Watermark => "watermark",
            Self::EventTime => "event_time",
            Self::Aggregate => "aggregate",
            Self::Top => "top",
            Self::Distinct => "distinct",
            Self::Process => "process",
            Self::Latest => "latest",
            Self::Over => "over",
            Self::AsOf => "as_of",
            Self::Call => "call",
            Self::Join => "join",
            Self::Lookup => "lookup",
            Self::Sort => "sort",
            Self::Limit => "limit",
            Self::Result => "result",
            Self::Fields => "fields",
            Self::Keys => "keys",
            Self::Send => "send",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.word())
    }
}
