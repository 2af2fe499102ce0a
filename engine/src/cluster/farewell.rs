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

pub(super) fn peer_lost(message: String) -> Error {
    Error::wrap(ErrorKind::Io, PeerLost(message))
}

pub(crate) fn is_peer_lost(error: &Error) -> bool {
    error.cause().is_some_and(|cause| cause.is::<PeerLost>())
}

const KINDS: [ErrorKind; 7] = {
    use ErrorKind::{Corrupt, Data, Fenced, Io, Query, Stopped, User};
    [Io, Data, Query, User, Fenced, Corrupt, Stopped]
};

#[derive(Serialize, Deserialize)]
pub(crate) enum Farewell {
    Ended { drained: bool },
    Lost(String),
    Failed(usize, String),
}

impl Farewell {
    /// What the process called `name` says after `outcome`, which tells whether the query was drained.
    pub fn of(outcome: Result<bool>, name: &str) -> Self {
        let error = match outcome {
            Ok(drained) => return Self::Ended { drained },
            Err(error) => error,
        };
        let kind = KINDS.iter().position(|kind| *kind == error.kind()).unwrap_or(0);
        match error.cause() {
            Some(cause) if cause.is::<PeerLost>() => Self::Lost(cause.to_string()),
            Some(cause) if cause.is::<Relayed>() => Self::Failed(kind, cause.to_string()),
            _ => Self::Failed(kind, format!("{name}: {error}")),
        }
    }

    pub fn outcome(self) -> Result<bool> {
        match self {
            Self::Ended { drained } => Ok(drained),
            Self::Lost(message) => Err(peer_lost(message)),
            Self::Failed(kind, message) => {
                Err(Error::wrap(*KINDS.get(kind).unwrap_or(&KINDS[0]), Relayed(message)))
            }
        }
    }
}
