//! Sorts failures by what can be done about them, and paces the retries.

use std::error::Error as _;
use std::fmt::Display;
use std::time::{Duration, Instant};

pub(super) use penstock_core::error::refused;
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::time::{millis, secs};
use tokio_postgres::error::DbError;

pub(super) type Attempt<T> = Result<T, Fault>;

pub(super) enum Fault {
    /// The same work may succeed on a new connection.
    Passing(String),
    /// The server has refused a value or a row.
    Rejected(String),
    Lasting(Error),
}

impl Fault {
    pub fn context(self, context: impl Display) -> Self {
        match self {
            Self::Passing(cause) => Self::Passing(format!("{context}: {cause}")),
            Self::Rejected(cause) => Self::Rejected(format!("{context}: {cause}")),
            Self::Lasting(error) => Self::Lasting(error.context(context)),
        }
    }

    /// The failure of a statement that writes rows. There, more errors are the fault of a row, which
    /// must be found if the quarantine is to be a way past it.
    pub fn of_rows(error: tokio_postgres::Error) -> Self {
        let cause = error.as_db_error().filter(|error| is_due_to_a_row(error)).map(cause_of);
        match (Self::from(error), cause) {
            (Self::Lasting(_), Some(cause)) => Self::Rejected(cause),
            (fault, _) => fault,
        }
    }

    fn of_server(error: &DbError) -> Self {
        let (code, cause) = (error.code().code(), cause_of(error));
        match (code.get(..2).unwrap_or_default(), code) {
            // The connection, a deadlock, a full disk or a shutdown; a lock that was not granted,
            // a standby that is yet to be promoted, or a transaction that the server has ended.
            ("08" | "40" | "53" | "57", _) | (_, "55P03" | "25006" | "25P03" | "25P04") => {
                Self::Passing(cause)
            }
            // Two rows for one key, a value or a constraint; a trigger's `RAISE`, or a value that
            // is too large for its index.
            ("21" | "22" | "23", _) | (_, "P0001" | "54000") => Self::Rejected(cause),
            ("58" | "XX", _) => Self::Lasting(Error::new(ErrorKind::Io, cause)),
            _ => Self::Lasting(refused(cause)),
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

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(error) = error.as_db_error() {
            return Self::of_server(error);
        }
        let cause = error.source();
        let text = cause.map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
        // Only its text tells a refused certificate from a handshake that was cut short.
        let cut_short = |cause: &(dyn std::error::Error + 'static)| {
            cause.is::<std::io::Error>()
                || cause.is::<native_tls::Error>() && !text.contains("certificate")
        };
        if error.is_closed() || cause.is_some_and(cut_short) {
            Self::Passing(text)
        } else {
            Self::Lasting(refused(text))
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Passing(cause) => Self::new(ErrorKind::Io, cause),
            Fault::Rejected(cause) => Self::new(ErrorKind::Data, cause),
            Fault::Lasting(error) => error,
        }
    }
}

/// The pauses between the attempts at one piece of work.
pub(super) struct Backoff {
    patience: Duration,
    /// When the first attempt failed, and the next pause.
    failing: Option<(Instant, Duration)>,
}

impl Backoff {
    pub fn new(patience: Duration) -> Self {
        Self { patience, failing: None }
    }

    /// How long to pause after a failure, or the error to give up with. There is no pause after the
    /// first, which is most often an idle connection that has been closed.
    pub fn pause(&mut self, cause: &str) -> Result<Duration> {
        let Some((since, pause)) = self.failing else {
            self.failing = Some((Instant::now(), millis(50)));
            tracing::info!("connecting to Postgres again: {cause}");
            return Ok(Duration::ZERO);
        };
        let Some(left) = self.patience.checked_sub(since.elapsed()) else {
            let message = format!("gave up after a patience of {:?}: {cause}", self.patience);
            return Err(Error::new(ErrorKind::Io, message));
        };
        tracing::warn!("trying Postgres again for up to {} s more: {cause}", left.as_secs());
        self.failing = Some((since, (pause * 2).min(secs(5))));
        Ok(pause.min(left))
    }
}
