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
use super::handshake::{self, Hello, Timed};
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

/// A time limit, which a stop of the query cuts short.
struct Wait<'a> {
    started: Instant,
    limit: Duration,
    is_stopping: &'a dyn Fn() -> bool,
}

impl Wait<'_> {
    fn check(&self, peer: impl FnOnce() -> (String, Option<String>)) -> Result<()> {
        if (self.is_stopping)() {
            return Err(Error::new(ErrorKind::Stopped, "stopped while waiting for its peers"));
        } else if self.started.elapsed() < self.limit {
            return Ok(());
        }
        let ((peer, hint), limit) = (peer(), self.limit);
        let hint = hint.map(|hint| format!(": {hint}")).unwrap_or_default();
        Err(Error::new(ErrorKind::Io, format!("{peer} has not joined within {limit:?}{hint}")))
    }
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
        };
        Ok(Self { reception: Reception::open(cluster, &hello)?, cluster: cluster.clone(), hello })
    }

    pub fn connect(&self, limit: Duration, is_stopping: &dyn Fn() -> bool) -> Result<Arc<Network>> {
        let (cluster, wait) = (&self.cluster, Wait { started: Instant::now(), limit, is_stopping });
        let mut sockets: Vec<_> = cluster.peers.iter().map(|_| None).collect();
        for (process, socket) in sockets.iter_mut().enumerate().take(cluster.process) {
            *socket = Some(self.dial(process, &wait)?);
        }
        while let Some(missing) =
            (cluster.process + 1..sockets.len()).find(|&at| sockets[at].is_none())
        {
            wait.check(|| (cluster.name(missing), self.reception.hint(missing)))?;
            if let Some((process, socket)) = self.reception.take(GLANCE) {
                sockets[process] = Some(socket);
            }
        }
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

    fn dial(&self, process: usize, wait: &Wait<'_>) -> Result<TcpStream> {
        let name = self.cluster.name(process);
        let refused =
            |reason: String| Error::new(ErrorKind::Query, format!("cannot join {name}: {reason}"));
        loop {
            let problem = match self.call(process, wait) {
                Ok((socket, verdict)) if verdict.is_empty() => return Ok(socket),
                Ok((_, verdict)) => return Err(refused(verdict)),
                Err(error)
                    if matches!(error.kind(), IoKind::PermissionDenied | IoKind::InvalidData)
                        && error.get_ref().is_some() =>
                {
                    return Err(refused(error.to_string()));
                }
                Err(error) => error.to_string(),
            };
            wait.check(|| (name.clone(), Some(problem)))?;
            std::thread::sleep(GLANCE.min(wait.started.elapsed() / 4));
        }
    }

    /// One try, and its verdict.
    fn call(&self, process: usize, wait: &Wait<'_>) -> io::Result<(TcpStream, String)> {
        let mut socket = Err(io::Error::other("its name has no address"));
        for address in self.cluster.peers[process].to_socket_addrs()? {
            socket =
                socket.or_else(|_| TcpStream::connect_timeout(&address, Duration::from_secs(2)));
        }
        let (socket, called) = (socket?, Instant::now());
        handshake::call(&socket, &self.cluster.secret, &self.hello)?;
        socket.set_read_timeout(Some(GLANCE))?;
        let is_quiet = |error: io::Error| {
            matches!(error.kind(), IoKind::WouldBlock | IoKind::TimedOut | IoKind::Interrupted)
        };
        while socket.peek(&mut [0]).is_err_and(is_quiet) {
            // The peer may have gone without a word, which only a new call shows.
            if called.elapsed() > self.cluster.peer_timeout || wait.check(Default::default).is_err()
            {
                let waiting =
                    format!("it is up, but not waiting for the query `{}`", self.hello.query);
                return Err(io::Error::other(waiting));
            }
        }
        let mut peer = Timed::new(&socket)?;
        let verdict = String::from_utf8_lossy(&peer.message()?).into_owned();
        if verdict.is_empty() {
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
