//! Connecting one run of a query to all its peers, and parting from them.

use std::any::Any;
use std::hash::Hasher;
use std::io::{self, ErrorKind as IoKind, Read};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::{Arc, LazyLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_core::error::{Error, ErrorKind, Result};
use twox_hash::XxHash3_64;

use super::gate::Reception;
use super::handshake::{self, Hello, Timed, Verdict, is_closed};
use super::{Cluster, Farewell, Link};
use crate::io::spawn;

/// How often a wait looks at whether the query is being stopped.
const GLANCE: Duration = Duration::from_millis(50);

/// No plan shows what a closure computes, so the executables themselves are compared.
static BUILD: LazyLock<Option<u64>> = LazyLock::new(|| {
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
pub(crate) struct Seat {
    cluster: Cluster,
    hello: Hello,
    reception: Reception,
}

/// Why an attempt to connect has come to nothing.
enum Setback {
    /// The process that it waited for, and what is known of it.
    Missing(usize, Option<String>),
    Refused(Error),
}

impl Seat {
    /// Listens for the peers of the query that all processes know as `query`. `plan` is its text.
    pub fn take(cluster: &Cluster, query: String, plan: &str, workers: usize) -> Result<Self> {
        let hello = Hello {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            build: *BUILD,
            process: cluster.process,
            peers: cluster.peers.clone(),
            plan: XxHash3_64::oneshot(plan.as_bytes()),
            workers,
            query,
            attempt: None,
        };
        Ok(Self { reception: Reception::open(cluster, &hello)?, cluster: cluster.clone(), hello })
    }

    /// Tries until `limit` after `since`, or until the query is stopping.
    pub fn connect(
        &self,
        since: Instant,
        limit: Duration,
        is_stopping: &dyn Fn() -> bool,
    ) -> Result<Arc<Network>> {
        let (cluster, is_over) = (&self.cluster, || is_stopping() || since.elapsed() >= limit);
        let sockets = loop {
            let (process, hint) = match self.attempt(&is_over) {
                Ok(sockets) => break sockets,
                Err(Setback::Refused(error)) => return Err(error),
                Err(Setback::Missing(process, hint)) => (process, hint),
            };
            if is_stopping() {
                return Err(Error::new(ErrorKind::Stopped, "stopped while waiting for its peers"));
            } else if is_over() {
                let (peer, hint) = (cluster.name(process), hint.map(|hint| format!(": {hint}")));
                let message =
                    format!("{peer} has not joined within {limit:?}{}", hint.unwrap_or_default());
                return Err(Error::new(ErrorKind::Io, message));
            }
            std::thread::sleep(GLANCE.min(since.elapsed() / 4));
        };
        let name = cluster.name(cluster.process);
        let mut network =
            Network { name, links: Vec::new(), hearts: Vec::new(), kept: Mutex::default() };
        for (process, socket) in sockets.into_iter().enumerate() {
            let names = (format!("process {}", cluster.process), cluster.name(process));
            let link =
                socket.map(|socket| Link::new(socket, names, cluster.peer_timeout).map(Arc::new));
            if let Some(link) = network.links.push_mut(link.transpose()?).clone() {
                network.hearts.push(spawn(format!("heartbeat-{process}"), move || link.beat())?);
            }
        }
        Ok(Arc::new(network))
    }

    /// Process 0 welcomes all the others at once, to an attempt with a number of its own. They
    /// then call each other under that number, so no connection is left over from an earlier try.
    fn attempt(&self, is_over: &dyn Fn() -> bool) -> Result<Vec<Option<TcpStream>>, Setback> {
        let (cluster, mut sockets, mut attempt) =
            (&self.cluster, Vec::<Option<TcpStream>>::new(), None);
        let mut welcomed = Instant::now();
        let is_void = |sockets: &[Option<TcpStream>], welcomed: Instant| {
            let given_up = |leader| is_closed(leader) || welcomed.elapsed() > cluster.peer_timeout;
            is_over() || sockets.iter().flatten().next().is_some_and(given_up)
        };
        for process in 0..cluster.process {
            let hello = Hello { attempt, ..self.hello.clone() };
            let (socket, number) = self.dial(process, &hello, &|| is_void(&sockets, welcomed))?;
            (attempt, welcomed) = (Some(number), Instant::now());
            sockets.push(Some(socket));
        }
        let later = cluster.process + 1..cluster.peers.len();
        let callers = loop {
            match self.reception.take(later.clone(), attempt, GLANCE) {
                Ok(callers) => break callers,
                Err(process) if is_void(&sockets, welcomed) => {
                    return Err(Setback::Missing(process, self.reception.hint(process)));
                }
                Err(_) => {}
            }
        };
        let welcome = Ok(attempt.unwrap_or_else(|| uuid::Uuid::new_v4().as_u64_pair().1));
        sockets.push(None);
        for (process, socket) in later.zip(callers) {
            let confirmed = Timed::new(&socket)
                .and_then(|mut peer| peer.send_verdict(&welcome).and_then(|()| peer.message()));
            confirmed.map_err(|error| Setback::Missing(process, Some(error.to_string())))?;
            sockets.push(Some(socket));
        }
        Ok(sockets)
    }

    fn dial(
        &self,
        process: usize,
        hello: &Hello,
        is_void: &dyn Fn() -> bool,
    ) -> Result<(TcpStream, u64), Setback> {
        let reason = match self.call(process, hello, is_void) {
            Ok((socket, Ok(attempt))) => return Ok((socket, attempt)),
            Ok((_, Err(reason))) => reason,
            // The handshake's own findings, and not the system's.
            Err(error)
                if matches!(error.kind(), IoKind::PermissionDenied | IoKind::InvalidData)
                    && error.raw_os_error().is_none() =>
            {
                error.to_string()
            }
            Err(error) => return Err(Setback::Missing(process, Some(error.to_string()))),
        };
        let message = format!("cannot join {}: {reason}", self.cluster.name(process));
        Err(Setback::Refused(Error::new(ErrorKind::Query, message)))
    }

    fn call(
        &self,
        process: usize,
        hello: &Hello,
        is_void: &dyn Fn() -> bool,
    ) -> io::Result<(TcpStream, Verdict)> {
        let mut socket = Err(io::Error::other("its name has no address"));
        for address in self.cluster.peers[process].to_socket_addrs()? {
            socket =
                socket.or_else(|_| TcpStream::connect_timeout(&address, Duration::from_secs(2)));
        }
        let (socket, called) = (socket?, Instant::now());
        handshake::call(&socket, &self.cluster.secret, hello)?;
        socket.set_read_timeout(Some(GLANCE))?;
        let is_quiet = |error: io::Error| {
            matches!(error.kind(), IoKind::WouldBlock | IoKind::TimedOut | IoKind::Interrupted)
        };
        while socket.peek(&mut [0]).is_err_and(is_quiet) {
            // The peer may have gone without a word, which only a new call shows.
            if called.elapsed() > self.cluster.peer_timeout || is_void() {
                let query = &hello.query;
                return Err(io::Error::other(format!(
                    "it is up, but lacks another peer or the query `{query}`"
                )));
            }
        }
        let mut peer = Timed::new(&socket)?;
        let verdict: Verdict = serde_json::from_slice(&peer.message()?)?;
        if verdict.is_ok() {
            peer.send(&[])?;
        }
        Ok((socket, verdict))
    }
}

/// The links of one run.
pub(crate) struct Network {
    name: String,
    /// By process. This one has none.
    pub links: Vec<Option<Arc<Link>>>,
    hearts: Vec<JoinHandle<()>>,
    kept: Mutex<Vec<Box<dyn Any + Send>>>,
}

impl Network {
    /// Holds something that can be dropped only once the links have been closed.
    pub fn keep(&self, value: impl Any + Send) {
        self.kept.lock().push(Box::new(value));
    }

    /// Tells the peers how the run has ended, and whether it was drained, and closes the links.
    pub fn part(&self, outcome: Result<bool>) {
        let farewell = Farewell::of(outcome, &self.name);
        self.links.iter().flatten().for_each(|link| link.say_farewell(&farewell));
        self.hearts.iter().for_each(|heart| heart.thread().unpark());
        self.links.iter().flatten().for_each(|link| link.close());
        let kept = std::mem::take(&mut *self.kept.lock());
        drop(kept);
    }
}
