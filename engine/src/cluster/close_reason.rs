//! How a run ended, as one process tells another.

use penstock_core::error::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

/// The cause of an error after which the cluster can carry on, once the peer is back.
#[derive(Debug)]
struct PeerLost(String);

/// The cause of an error that already names the process where it happened.
#[derive(Debug)]
struct Relayed(String);

macro_rules! messages {
    ($($name:ident),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.0)
            }
        }

        impl std::error::Error for $name {}
    )*};
}

messages!(PeerLost, Relayed);

/// An error after which the query may wait for the peer and rejoin.
pub(super) fn peer_lost(message: String) -> Error {
    Error::wrap(ErrorKind::Io, PeerLost(message))
}

/// Whether a run failed only because some process lost its connection to another.
pub(crate) fn is_peer_lost(error: &Error) -> bool {
    error.cause().is_some_and(|cause| cause.is::<PeerLost>())
}

/// An error's kind is sent as its index here.
const KINDS: [ErrorKind; 7] = {
    use ErrorKind::{Corrupt, Data, Fenced, Io, Query, Stopped, User};
    [Io, Data, Query, User, Fenced, Corrupt, Stopped]
};

/// The body of the last frame on a connection.
#[derive(Serialize, Deserialize)]
pub(super) enum CloseReason {
    /// The run ended without an error.
    Ended { drained: bool },
    /// The sender, or a process that told it so, has lost a peer.
    PeerLost { message: String },
    /// The run failed. `kind` is an index into [`KINDS`], and `message` names the process.
    Failed { kind: usize, message: String },
}

impl CloseReason {
    /// What the process called `name` sends after a run. `Ok(true)` says that the query was drained.
    pub fn of(outcome: Result<bool>, name: &str) -> Self {
        let error = match outcome {
            Ok(drained) => return Self::Ended { drained },
            Err(error) => error,
        };
        let kind = KINDS.iter().position(|kind| *kind == error.kind()).unwrap_or(0);
        match error.cause() {
            Some(cause) if cause.is::<PeerLost>() => Self::PeerLost { message: cause.to_string() },
            Some(cause) if cause.is::<Relayed>() => {
                Self::Failed { kind, message: cause.to_string() }
            }
            _ => Self::Failed { kind, message: format!("{name}: {error}") },
        }
    }

    /// The outcome of the run for the process that receives this.
    pub fn outcome(self) -> Result<bool> {
        match self {
            Self::Ended { drained } => Ok(drained),
            Self::PeerLost { message } => Err(peer_lost(message)),
            Self::Failed { kind, message } => {
                Err(Error::wrap(*KINDS.get(kind).unwrap_or(&KINDS[0]), Relayed(message)))
            }
        }
    }
}
