//! A source's own positions, in a form that the engine can save and send without knowing their type.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};

/// A position in a source, in a form of the source's own that serializes as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Offset(pub(super) serde_json::Value);

impl Offset {
    /// Wraps a source's own offset type.
    pub fn new(offset: &impl Serialize) -> Result<Self> {
        serde_json::to_value(offset).map(Self).map_err(|error| Error::wrap(ErrorKind::User, error))
    }

    /// Unwraps it.
    pub fn read<O: DeserializeOwned>(&self) -> Result<O> {
        O::deserialize(&self.0).map_err(|error| {
            Error::wrap(ErrorKind::Query, error).context(format_args!("the offset {self}"))
        })
    }
}

impl std::fmt::Display for Offset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
