//! Connecting a query to all its peers. An attempt gives a connection to every peer or to none, and
//! is repeated until a deadline.

use std::hash::Hasher;
use std::io::{self, ErrorKind as IoKind, Read};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use penstock_core::error::{Error, ErrorKind, Result};
use twox_hash::XxHash3_64;

use super::channel::Channel;
use super::hello::{self, Hello, Verdict, hear, is_closed, say};
use super::listener::Registration;
use super::network::Network;
use super::settings::Cluster;

/// How often a wait looks at whether the query is being stopped.
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// No plan shows what a closure computes, so the executables themselves are compared.
static EXECUTABLE_HASH: LazyLock<Option<u64>> = LazyLock::new(|| {
    // On Linux this is the running image, even if its file has been replaced since.
    let running = std::fs::File::open("/proc/self/exe");
    let mut file = running.or_else(|_| std::fs::File::open(std::env::current_exe()?)).ok()?;
    let (mut hash, mut block) = (XxHash3_64::new(), vec![0; 1 << 20]);
    loop {
        match file.read(&mut block).ok()? {
            0 => return Some(hash.finish()),
            len => hash.write(&block[..len]),
        }
    }
});

/// A query's place in the cluster, for all its runs.
pub(crate) struct Membership {
    cluster: Cluster,
    /// What this process tells its peers about itself and the query.
    hello: Hello,
    registration: Registration,
}

/// Why an attempt to connect has failed.
enum AttemptError {
    /// `process` did not answer or call, perhaps for the reason in `hint`. Another try may work.
    Missing { process: usize, hint: Option<String> },
    /// A peer has another secret, build or query. No other try would work.
    Refused(Error),
}

impl Membership {
    /// Listens for the peers of the query that all processes know as `query`. `plan` is its text.
    pub fn listen(cluster: &Cluster, query: String, plan: &str, workers: usize) -> Result<Self> {
        let hello = Hello {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            build: *EXECUTABLE_HASH,
            process: cluster.process,
            peers: cluster.peers.clone(),
            plan: XxHash3_64::oneshot(plan.as_bytes()),
            workers,
            query,
            attempt: None,
        };
        Ok(Self {
            registration: Registration::open(cluster, &hello)?,
            cluster: cluster.clone(),
            hello,
        })
    }

    /// Connects a new run to all peers. It tries until `limit` after `since`, or until the query is stopping.
    pub fn connect(
        &self,
        since: Instant,
        limit: Duration,
        is_stopping: &dyn Fn() -> bool,
    ) -> Result<Arc<Network>> {
        let (cluster, is_over) = (&self.cluster, || is_stopping() || since.elapsed() >= limit);
        let channels = loop {
            let (process, hint) = match self.attempt(&is_over) {
                Ok(channels) => break channels,
                Err(AttemptError::Refused(error)) => return Err(error),
                Err(AttemptError::Missing { process, hint }) => (process, hint),
            };
            if is_stopping() {
                return Err(Error::new(ErrorKind::Stopped, "stopped while waiting for its peers"));
            } else if is_over() {
                let (peer, hint) = (cluster.name(process), hint.map(|hint| format!(": {hint}")));
                let message =
                    format!("{peer} has not joined within {limit:?}{}", hint.unwrap_or_default());
                return Err(Error::new(ErrorKind::Io, message));
            }
            std::thread::sleep(STOP_CHECK_INTERVAL.min(since.elapsed() / 4));
        };
        Network::start(cluster, channels).map(Arc::new)
    }

    /// Process 0 welcomes all the others at once, to an attempt with a number of its own. They
    /// then call each other under that number, so no connection is left over from an earlier try.
    fn attempt(&self, is_over: &dyn Fn() -> bool) -> Result<Vec<Option<Channel>>, AttemptError> {
        let (cluster, mut channels, mut attempt) =
            (&self.cluster, Vec::<Option<Channel>>::new(), None);
        let mut welcomed = Instant::now();
        // The first channel is to process 0, which closes it when it gives the attempt up.
        let should_give_up = |channels: &[Option<Channel>], welcomed: Instant| {
            let given_up = |leader: &Channel| {
                is_closed(leader.socket()) || welcomed.elapsed() > cluster.peer_timeout
            };
            is_over() || channels.iter().flatten().next().is_some_and(given_up)
        };
        for process in 0..cluster.process {
            let hello = Hello { attempt, ..self.hello.clone() };
            let (channel, number) =
                self.dial(process, &hello, &|| should_give_up(&channels, welcomed))?;
            (attempt, welcomed) = (Some(number), Instant::now());
            channels.push(Some(channel));
        }
        let later = cluster.process + 1..cluster.peers.len();
        let callers = loop {
            match self.registration.take(later.clone(), attempt, STOP_CHECK_INTERVAL) {
                Ok(callers) => break callers,
                Err(process) if should_give_up(&channels, welcomed) => {
                    return Err(AttemptError::Missing {
                        process,
                        hint: self.registration.hint(process),
                    });
                }
                Err(_) => {}
            }
        };
        let welcome = Verdict::Ok(attempt.unwrap_or_else(|| uuid::Uuid::new_v4().as_u64_pair().1));
        channels.push(None);
        for (process, mut channel) in later.zip(callers) {
            let confirmed = say(&mut channel, &welcome).and_then(|()| hear::<()>(&mut channel));
            confirmed.map_err(|error| AttemptError::Missing {
                process,
                hint: Some(error.to_string()),
            })?;
            channels.push(Some(channel));
        }
        Ok(channels)
    }

    /// Calls `process`, and gives the channel with the number of the attempt that it was welcomed to.
    fn dial(
        &self,
        process: usize,
        hello: &Hello,
        should_give_up: &dyn Fn() -> bool,
    ) -> Result<(Channel, u64), AttemptError> {
        let reason = match self.call(process, hello, should_give_up) {
            Ok((channel, Ok(attempt))) => return Ok((channel, attempt)),
            Ok((_, Err(reason))) => reason,
            // Without an OS code, these kinds come from the handshake: a wrong secret or protocol.
            Err(error)
                if matches!(error.kind(), IoKind::PermissionDenied | IoKind::InvalidData)
                    && error.raw_os_error().is_none() =>
            {
                error.to_string()
            }
            Err(error) => {
                return Err(AttemptError::Missing { process, hint: Some(error.to_string()) });
            }
        };
        let message = format!("cannot join {}: {reason}", self.cluster.name(process));
        Err(AttemptError::Refused(Error::new(ErrorKind::Query, message)))
    }

    /// Connects to `process`, runs the handshake, and waits for its verdict.
    fn call(
        &self,
        process: usize,
        hello: &Hello,
        should_give_up: &dyn Fn() -> bool,
    ) -> io::Result<(Channel, Verdict)> {
        let mut socket = Err(io::Error::other("its name has no address"));
        for address in self.cluster.peers[process].to_socket_addrs()? {
            socket =
                socket.or_else(|_| TcpStream::connect_timeout(&address, Duration::from_secs(2)));
        }
        let (socket, called) = (socket?, Instant::now());
        let mut channel = hello::call(&socket, &self.cluster.secret, hello)?;
        socket.set_read_timeout(Some(STOP_CHECK_INTERVAL))?;
        let is_quiet = |error: io::Error| {
            matches!(error.kind(), IoKind::WouldBlock | IoKind::TimedOut | IoKind::Interrupted)
        };
        while socket.peek(&mut [0]).is_err_and(is_quiet) {
            // The peer's machine may have died without closing the socket. Only a new call shows that.
            if called.elapsed() > self.cluster.peer_timeout || should_give_up() {
                let query = &hello.query;
                return Err(io::Error::other(format!(
                    "it is up, but lacks another peer or the query `{query}`"
                )));
            }
        }
        let verdict: Verdict = hear(&mut channel)?;
        if verdict.is_ok() {
            say(&mut channel, &())?;
        }
        Ok((channel, verdict))
    }
}
