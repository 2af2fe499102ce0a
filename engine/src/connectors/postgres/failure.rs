//! Sorts failures by what can be done about them, and paces the retries.

use std::error::Error as _;
use std::fmt::Display;
use std::time::{Duration, Instant};

use penstock_core::error::{Error, ErrorKind, Result, refused};
use penstock_core::time::{millis, secs};
use tokio_postgres::error::DbError;

use super::server::Server;

/// The outcome of one try.
pub(super) type Attempt<T> = Result<T, Failure>;

/// Why one try failed.
pub(super) enum Failure {
    /// The same work may succeed on a new connection.
    Transient(String),
    /// The server has refused a value or a row.
    Rejected(String),
    /// No other try will work.
    Permanent(Error),
}

impl Failure {
    pub fn context(self, context: impl Display) -> Self {
        match self {
            Self::Transient(cause) => Self::Transient(format!("{context}: {cause}")),
            Self::Rejected(cause) => Self::Rejected(format!("{context}: {cause}")),
            Self::Permanent(error) => Self::Permanent(error.context(context)),
        }
    }

    pub fn of_connecting(self, server: &Server) -> Self {
        self.context(format_args!("cannot connect to {}", server.location()))
    }

    /// The failure of a statement that writes rows. More errors count as a rejected row there, so
    /// that the quarantine can take that row and let the query go on.
    pub fn of_rows(error: tokio_postgres::Error) -> Self {
        let cause = error.as_db_error().filter(|error| is_due_to_a_row(error)).map(cause_of);
        match (Self::from(error), cause) {
            (Self::Permanent(_), Some(cause)) => Self::Rejected(cause),
            (failure, _) => failure,
        }
    }

    /// Classifies an error by its SQLSTATE.
    pub fn of_code(code: &str, cause: String) -> Self {
        match (code.get(..2).unwrap_or_default(), code) {
            // The connection, a deadlock, a full disk or a shutdown; a lock that was not granted,
            // a standby that is yet to be promoted, a transaction that the server has ended, or a
            // slot that an earlier connection still holds.
            ("08" | "40" | "53" | "57", _)
            | (_, "55P03" | "25006" | "25P03" | "25P04" | "55006") => Self::Transient(cause),
            // Two rows for one key, a value or a constraint; a trigger's `RAISE`, or a value that
            // is too large for its index.
            ("21" | "22" | "23", _) | (_, "P0001" | "54000") => Self::Rejected(cause),
            ("58" | "XX", _) => Self::Permanent(Error::new(ErrorKind::Io, cause)),
            _ => Self::Permanent(refused(cause)),
        }
    }
}

fn cause_of(error: &DbError) -> String {
    let detail = error.detail().map(|detail| format!(": {}", detail.trim_end_matches('.')));
    let code = error.code().code();
    format!("{}{} (SQLSTATE {code})", error.message(), detail.unwrap_or_default())
}

fn is_due_to_a_row(error: &DbError) -> bool {
    let code = error.code().code();
    // A trigger has failed, in PL/pgSQL or another language.
    code.starts_with("P0") || code.starts_with("38")
        // Some types and extensions call bad text a syntax error or an internal one, and JSON can
        // be nested too deep.
        || ["42601", "XX000", "54001"].contains(&code)
        // `RAISE` takes any code, and row-level security has that of a missing privilege.
        || matches!(error.routine(), Some("exec_stmt_raise" | "ExecWithCheckOptions"))
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(error) = error.as_db_error() {
            return Self::of_code(error.code().code(), cause_of(error));
        }
        let cause = error.source();
        let text = cause.map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
        // Only its text tells a refused certificate from a handshake that was cut short.
        let cut_short = |cause: &(dyn std::error::Error + 'static)| {
            cause.is::<std::io::Error>()
                || cause.is::<native_tls::Error>() && !text.contains("certificate")
        };
        if error.is_closed() || cause.is_some_and(cut_short) {
            Self::Transient(text)
        } else {
            Self::Permanent(refused(text))
        }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Transient(error.to_string())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Permanent(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Transient(cause) => Self::new(ErrorKind::Io, cause),
            Failure::Rejected(cause) => Self::new(ErrorKind::Data, cause),
            Failure::Permanent(error) => error,
        }
    }
}

/// The pauses between the attempts at one piece of work.
pub(super) struct Backoff {
    retry_for: Duration,
    /// `None` until an attempt has failed.
    failing: Option<Failing>,
}

#[derive(Clone, Copy)]
struct Failing {
    /// When the first attempt failed.
    since: Instant,
    /// The next pause.
    pause: Duration,
}

impl Backoff {
    pub fn new(retry_for: Duration) -> Self {
        Self { retry_for, failing: None }
    }

    /// How long to pause after a failure, or the error to give up with. There is no pause after the
    /// first, which is most often an idle connection that has been closed.
    pub fn pause(&mut self, cause: &str) -> Result<Duration> {
        let Some(Failing { since, pause }) = self.failing else {
            self.failing = Some(Failing { since: Instant::now(), pause: millis(50) });
            tracing::info!("connecting to Postgres again: {cause}");
            return Ok(Duration::ZERO);
        };
        let Some(left) = self.retry_for.checked_sub(since.elapsed()) else {
            let message = format!("gave up after retrying for {:?}: {cause}", self.retry_for);
            return Err(Error::new(ErrorKind::Io, message));
        };
        tracing::warn!("trying Postgres again for up to {} s more: {cause}", left.as_secs());
        self.failing = Some(Failing { since, pause: (pause * 2).min(secs(5)) });
        Ok(pause.min(left))
    }
}
