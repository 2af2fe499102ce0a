//! The error type of the encoder and the decoder.

use std::fmt;

use crate::error::{Error, ErrorKind};

/// The result of a write or a read that gives nothing back.
pub(super) type Done = Result<(), Failure>;

/// An [`Error`] with serde's error traits, which the public type should not have.
#[derive(Debug)]
pub(super) struct Failure(pub Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Failure {}

impl serde::ser::Error for Failure {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(Error::new(ErrorKind::User, message))
    }
}

impl serde::de::Error for Failure {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(Error::new(ErrorKind::Query, message))
    }
}
