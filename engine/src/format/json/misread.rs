//! What is wrong with a JSON value, and in which field.

use std::fmt;

use serde::de::{Error, Expected, Unexpected};

use crate::format::messages::reworded;

#[derive(Debug)]
pub(crate) struct Misread {
    /// Such as `.lines[2].price`.
    path: String,
    why: String,
}

impl Misread {
    /// The same, as the parent sees it. `step` is such as `.price` or `[2]`.
    #[cold]
    pub(super) fn within(mut self, step: fmt::Arguments<'_>) -> Self {
        self.path = format!("{step}{}", self.path);
        self
    }
}

impl fmt::Display for Misread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.strip_prefix('.').unwrap_or(&self.path) {
            "" => f.write_str(&self.why),
            path => write!(f, "field `{}`: {}", &path[..path.floor_char_boundary(200)], self.why),
        }
    }
}

impl std::error::Error for Misread {}

impl Error for Misread {
    fn custom<T: fmt::Display>(why: T) -> Self {
        Self { path: String::new(), why: why.to_string() }
    }

    /// serde_json has JSON's words for what was found.
    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(serde_json::Error::invalid_type(found, expected))
    }
}

/// An error in a part of a row, whose line and column would mislead.
impl From<serde_json::Error> for Misread {
    fn from(error: serde_json::Error) -> Self {
        let message = reworded(&error);
        let place = message.rfind(" at line ").or(message.rfind(" at column "));
        Self::custom(&message[..place.unwrap_or(message.len())])
    }
}

impl From<serde::de::value::Error> for Misread {
    fn from(error: serde::de::value::Error) -> Self {
        Self::custom(error)
    }
}
