//! One error type, cheap to clone, so that every waiter of a query can be handed the same failure.

use std::fmt;
use std::sync::Arc;

/// A result whose error is Penstock's [`Error`] unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error. It is what `?` converts to in the code that you give to a query.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What the caller can do about an [`Error`]. The detail is in the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A disk or a service failed. Starting the query again may work.
    Io,
    /// A row is not what the query expects. Fix the data, or choose a bad-row policy.
    Data,
    /// The query or its settings are wrong. Fix the program.
    Query,
    /// A closure, processor or sink of your own panicked or returned an error.
    User,
    /// Another run owns the checkpoint. Do not start this one again.
    Fenced,
    /// A checkpoint file is damaged or missing.
    Corrupt,
    /// The query ended before what was waited for happened.
    Stopped,
}

/// A failure, with its cause and its place in the message.
///
/// ```
/// use penstock::{Error, ErrorKind};
///
/// let error = Error::wrap(ErrorKind::Data, "x".parse::<u8>().unwrap_err()).context("line 3");
/// assert_eq!(error.kind(), ErrorKind::Data);
/// assert_eq!(error.to_string(), "line 3: invalid digit found in string");
/// assert!(error.cause().unwrap().is::<std::num::ParseIntError>());
/// ```
#[derive(Clone)]
pub struct Error(Arc<Inner>);

struct Inner {
    kind: ErrorKind,
    message: String,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Arc::new(Inner { kind, message: message.to_string(), cause: None }))
    }

    /// Wraps another error, which [`Error::cause`] gives back. An [`Error`] keeps its own kind.
    pub fn wrap(kind: ErrorKind, cause: impl Into<BoxError>) -> Self {
        match cause.into().downcast::<Error>() {
            Ok(error) => *error,
            Err(cause) => {
                let mut message = cause.to_string();
                for source in std::iter::successors(cause.source(), |error| error.source()) {
                    let source = source.to_string();
                    if !message.contains(&source) {
                        message = format!("{message}: {source}");
                    }
                }
                Self(Arc::new(Inner { kind, message, cause: Some(cause.into()) }))
            }
        }
    }

    /// Puts the place or the action in front of the message.
    #[must_use]
    pub fn context(self, context: impl fmt::Display) -> Self {
        let Inner { kind, message, cause } = &*self.0;
        let message = format!("{context}: {message}");
        Self(Arc::new(Inner { kind: *kind, message, cause: cause.clone() }))
    }

    /// What the caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The wrapped error, for downcasting. Its text is already part of the message.
    pub fn cause(&self) -> Option<&(dyn std::error::Error + Send + Sync + 'static)> {
        self.0.cause.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// `main` prints a returned error with `Debug`, and that is where most people meet it.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    /// An `Error` that has passed through a reader or a writer keeps its kind.
    fn from(error: std::io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::wrap(ErrorKind::Io, error))
    }
}

/// Adds a place to the error of a result.
pub trait Context<T> {
    /// See [`Error::context`].
    fn context<D: fmt::Display>(self, context: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    #[inline]
    fn context<D: fmt::Display>(self, context: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| error.into().context(context()))
    }
}

/// The error for a query or a setting that is wrong.
pub fn refused(message: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Query, message)
}

/// Runs code that calls the user's own, and turns a panic into an error.
pub fn catch_panic<T>(run: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<&str>().copied();
        let text = text.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        Err(Error::new(ErrorKind::User, format!("panicked: {}", text.unwrap_or("(no message)"))))
    })
}
