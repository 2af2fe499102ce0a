//! What a process is told about its cluster.

use std::time::Duration;

use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::time::secs;

/// Whoever records a handshake can try guesses of the secret at leisure.
const MIN_SECRET_CHARS: usize = 16;

/// The processes that run each query of a session together, and which of them this is.
///
/// Every process runs the same binary and starts the same queries. Process 0 plans and commits.
/// The connections are encrypted, and only a holder of the secret can make one.
///
/// ```
/// use penstock::prelude::*;
/// use penstock::Cluster;
///
/// let cluster = Cluster::new(["127.0.0.1:7001", "127.0.0.1:7002"], 0, "from a secret store");
/// let session = Session::builder().cluster(cluster.rejoin_within(mins(10))).build()?;
/// # Ok::<(), penstock::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Cluster {
    /// The `host:port` of each process.
    pub(crate) peers: Vec<String>,
    /// The index of this process in `peers`.
    pub(crate) process: usize,
    /// The address that this process listens on, if that is not its own in `peers`.
    pub(super) listen_on: Option<String>,
    pub(super) secret: String,
    pub(crate) connect_timeout: Duration,
    pub(super) peer_timeout: Duration,
    pub(crate) rejoin_within: Option<Duration>,
}

fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Query, message)
}

impl Cluster {
    /// `peers` has the `host:port` of each process, in the same order on all of them. This one is
    /// at the index `process`, and listens on that address alone. `secret` must be random, and have
    /// at least 16 characters.
    pub fn new(
        peers: impl IntoIterator<Item: Into<String>>,
        process: usize,
        secret: impl Into<String>,
    ) -> Self {
        Self {
            peers: peers.into_iter().map(Into::into).collect(),
            process,
            listen_on: None,
            secret: secret.into(),
            connect_timeout: secs(60),
            peer_timeout: secs(10),
            rejoin_within: None,
        }
    }

    /// Listens on this `host:port`, where the peers reach this process at another, as they do through
    /// a container's published port or a proxy.
    pub fn listen_on(self, address: impl Into<String>) -> Self {
        Self { listen_on: Some(address.into()), ..self }
    }

    /// How long `start` waits for the other processes. The default is a minute.
    pub fn connect_timeout(self, limit: Duration) -> Self {
        Self { connect_timeout: limit, ..self }
    }

    /// How long a process may be silent before it counts as lost. The default is 10 seconds.
    pub fn peer_timeout(self, limit: Duration) -> Self {
        Self { peer_timeout: limit, ..self }
    }

    /// Has a query that loses a process wait this long for it to come back, and then carry on from
    /// the newest commit. By default the query fails.
    pub fn rejoin_within(self, limit: Duration) -> Self {
        Self { rejoin_within: Some(limit), ..self }
    }

    /// The cluster that the `PENSTOCK_` variables describe, if they describe one.
    pub(crate) fn from_variables(get: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let get = |name: &str| get(&format!("PENSTOCK_{name}")).filter(|text| !text.is_empty());
        let require = |name: &str| {
            get(name).ok_or_else(|| {
                invalid(format!(
                    "PENSTOCK_{name} is not set: a cluster needs PENSTOCK_PEERS, PENSTOCK_PROCESS and PENSTOCK_SECRET"
                ))
            })
        };
        let seconds = |name: &str| {
            let parse = |text: String| {
                let time =
                    text.trim().parse().ok().and_then(|s| Duration::try_from_secs_f64(s).ok());
                time.ok_or_else(|| {
                    invalid(format!("PENSTOCK_{name} is {text:?}, and no number of seconds"))
                })
            };
            get(name).map(parse).transpose()
        };
        if get("PEERS").is_none() && get("PROCESS").is_none() {
            return Ok(None);
        }
        let (peers, process) = (require("PEERS")?, require("PROCESS")?);
        let index = process.trim().parse();
        let index =
            index.map_err(|_| invalid(format!("PENSTOCK_PROCESS is {process:?}, and no index")))?;
        let cluster = Self::new(peers.split(',').map(str::trim), index, require("SECRET")?);
        Ok(Some(Self {
            connect_timeout: seconds("CONNECT_SECS")?.unwrap_or(cluster.connect_timeout),
            peer_timeout: seconds("PEER_TIMEOUT_SECS")?.unwrap_or(cluster.peer_timeout),
            rejoin_within: seconds("REJOIN_SECS")?,
            listen_on: get("LISTEN"),
            ..cluster
        }))
    }

    /// Refuses settings with which no cluster could form.
    pub(crate) fn check(&self) -> Result<()> {
        let count = self.peers.len();
        for (at, peer) in self.peers.iter().enumerate() {
            let parts = peer.rsplit_once(':').filter(|(host, _)| !host.is_empty());
            if !parts.is_some_and(|(_, port)| matches!(port.parse::<u16>(), Ok(1..))) {
                return Err(invalid(format!(
                    "the address of process {at} is {peer:?}, and no `host:port`"
                )));
            } else if self.peers[..at].contains(peer) {
                return Err(invalid(format!("two processes have the address {peer}")));
            }
        }
        if self.process >= count {
            let process = self.process;
            Err(invalid(format!(
                "this is process {process}, but there are {count}, counted from 0"
            )))
        } else if self.secret.trim().chars().count() < MIN_SECRET_CHARS {
            Err(invalid(format!(
                "the cluster's secret is too short: it needs at least {MIN_SECRET_CHARS} random \
                 characters, such as `openssl rand -hex 32` gives"
            )))
        } else if self.peer_timeout < Duration::from_millis(10) {
            Err(invalid("the peer timeout must be at least 10 ms"))
        } else {
            Ok(())
        }
    }

    /// Names a process in messages.
    pub(crate) fn name(&self, process: usize) -> String {
        format!("process {process} ({})", self.peers[process])
    }
}

/// Leaves out the secret.
impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut shown = f.debug_struct("Cluster");
        shown.field("peers", &self.peers).field("process", &self.process).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &str) -> Result<Option<Cluster>> {
        let get = |name: &str| {
            let mut all = variables.split(';').filter_map(|pair| pair.split_once('='));
            all.find(|(other, _)| name == format!("PENSTOCK_{other}")).map(|(_, v)| v.to_owned())
        };
        let cluster = Cluster::from_variables(get)?;
        cluster.iter().try_for_each(Cluster::check).map(|()| cluster)
    }

    #[test]
    fn variables_give_a_cluster_or_say_what_is_invalid() {
        assert!(read("SECRET=s").unwrap().is_none());
        let cluster =
            read("PEERS=a:1, [::1]:2;PROCESS=1;SECRET=hush-hush-hush-hush;REJOIN_SECS=1.5")
                .unwrap()
                .unwrap();
        assert_eq!(cluster.name(cluster.process), "process 1 ([::1]:2)");
        assert_eq!(cluster.rejoin_within, Some(Duration::from_millis(1500)));
        assert!(!format!("{cluster:?}").contains("hush"));
        for (variables, error) in [
            ("PROCESS=0", "PENSTOCK_PEERS is not set"),
            ("PEERS=a:1;PROCESS=0;SECRET=", "PENSTOCK_SECRET is not set"),
            ("PEERS=a:1;PROCESS=pod-0;SECRET=s", "no index"),
            ("PEERS=a:1;PROCESS=1;SECRET=s", "counted from 0"),
            ("PEERS=a:1,b;PROCESS=0;SECRET=s", "process 1 is \"b\""),
            ("PEERS=a:1;PROCESS=0;SECRET=fifteen letters", "secret is too short"),
            ("PEERS=a:1,a:1;PROCESS=0;SECRET=s", "two processes"),
            ("PEERS=a:1;PROCESS=0;SECRET=s;CONNECT_SECS=-1", "no number of seconds"),
        ] {
            let found = read(variables).unwrap_err().to_string();
            assert!(found.contains(error), "{variables}: {found}");
        }
    }
}
