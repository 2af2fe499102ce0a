//! A process's listening socket, which all its queries share. A caller that has proved the secret
//! is held until its query takes it, and any other is refused.
//!
//! One thread accepts connections, and each handshake has a thread of its own, so that a slow
//! caller delays no other.

use std::collections::VecDeque;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use penstock_core::error::{Context, Error, ErrorKind, Result};

use super::channel::{Channel, HANDSHAKE_TIMEOUT};
use super::hello::{Hello, Verdict, answer, is_closed, say};
use super::settings::Cluster;
use crate::io::spawn;

/// With more unfinished handshakes, the oldest is cut off, so silent callers cannot keep a peer out.
const MAX_HANDSHAKES: usize = 64;

/// A peer that has proved the secret, and waits for a verdict.
struct Caller {
    hello: Hello,
    channel: Channel,
}

/// The queries that wait for peers, and the peers that wait for queries.
#[derive(Default)]
struct Waiting {
    /// What each active query says of itself.
    queries: Vec<Hello>,
    callers: Vec<Caller>,
    /// Why the last caller that might have been a peer was turned away.
    last_refusal: Option<String>,
}

impl Waiting {
    /// Refuses the callers that do not match a query, and tells them why.
    fn refuse_mismatches(&mut self) {
        let Self { queries, callers, last_refusal } = self;
        callers.retain_mut(|Caller { hello: caller, channel }| {
            let Some(reason) = queries.iter().find_map(|own| own.mismatch(caller)) else {
                return true;
            };
            let _ = say(channel, &Verdict::Err(reason.clone()));
            let refusal = format!("process {} was turned away, because {reason}", caller.process);
            tracing::warn!("{refusal}");
            *last_refusal = Some(refusal);
            false
        });
    }
}

/// What a listener's threads share with its queries.
#[derive(Default)]
struct Shared {
    waiting: Mutex<Waiting>,
    /// Notified when a caller is added.
    arrived: Condvar,
    /// Ends the accepting thread.
    closed: AtomicBool,
}

impl Shared {
    /// Runs the handshake of one connection.
    fn receive(&self, socket: &TcpStream, from: SocketAddr, secret: &str) {
        let greeted = answer(socket, secret);
        let mut waiting = self.waiting.lock();
        match greeted {
            Ok((hello, channel)) => {
                // A peer calls again only after it has given up its earlier call.
                waiting.callers.retain(|old| {
                    old.hello.process != hello.process || old.hello.query != hello.query
                });
                waiting.callers.push(Caller { hello, channel });
                waiting.refuse_mismatches();
                self.arrived.notify_all();
            }
            Err(_) if self.closed.load(SeqCst) => {}
            Err(error) => {
                let refusal = format!("a connection from {from} was turned away: {error}");
                tracing::warn!("{refusal}");
                if error.kind() == std::io::ErrorKind::PermissionDenied {
                    waiting.last_refusal = Some(refusal);
                }
            }
        }
    }

    /// Accepts connections until the listener is closed.
    fn listen(self: Arc<Self>, listener: TcpListener, secret: String) {
        let mut handshakes = VecDeque::<Weak<TcpStream>>::new();
        while !self.closed.load(SeqCst) {
            let Ok((socket, from)) = listener.accept() else {
                // The process may be out of file handles for a moment.
                std::thread::sleep(Duration::from_millis(50));
                continue;
            };
            handshakes.retain(|socket| socket.strong_count() > 0);
            if handshakes.len() >= MAX_HANDSHAKES
                && let Some(oldest) = handshakes.pop_front().and_then(|socket| socket.upgrade())
            {
                let _ = oldest.shutdown(Shutdown::Both);
            }
            let (socket, shared, secret) = (Arc::new(socket), self.clone(), secret.clone());
            handshakes.push_back(Arc::downgrade(&socket));
            let _ =
                spawn("cluster-handshake".into(), move || shared.receive(&socket, from, &secret));
        }
    }
}

/// A listening socket and its thread. Queries with the same address and secret share one.
struct Listener {
    /// The address as it was given.
    address: String,
    secret: String,
    /// The address as it was resolved.
    bound: SocketAddr,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

/// The listeners that are open. Each closes with its last query.
static LISTENERS: Mutex<Vec<Listener>> = Mutex::new(Vec::new());

impl Listener {
    fn open(address: &str, secret: &str) -> Result<Self> {
        let failed = || format!("cannot listen on {address}");
        let listener = TcpListener::bind(address).context(failed)?;
        let (bound, shared) = (listener.local_addr().context(failed)?, Arc::<Shared>::default());
        let (own, own_secret) = (shared.clone(), secret.to_owned());
        let thread = spawn("cluster-listen".into(), move || own.listen(listener, own_secret))?;
        Ok(Self {
            address: address.to_owned(),
            secret: secret.to_owned(),
            bound,
            shared,
            thread: Some(thread),
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.shared.closed.store(true, SeqCst);
        // Only a connection wakes a thread that waits for one.
        if TcpStream::connect_timeout(&self.bound, HANDSHAKE_TIMEOUT).is_ok() {
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}

/// Keeps the listener open for one query, and gives that query its callers.
pub(super) struct Registration {
    shared: Arc<Shared>,
    query: String,
}

impl Registration {
    /// Registers the query of `hello`, and starts to listen if no other query has.
    pub fn open(cluster: &Cluster, hello: &Hello) -> Result<Self> {
        let address = cluster.listen_on.as_ref().unwrap_or(&cluster.peers[cluster.process]);
        let secret = &cluster.secret;
        let mut listeners = LISTENERS.lock();
        let shared = match listeners
            .iter()
            .find(|open| open.address == *address && open.secret == *secret)
        {
            Some(listener) => listener.shared.clone(),
            None => listeners.push_mut(Listener::open(address, secret)?).shared.clone(),
        };
        let mut waiting = shared.waiting.lock();
        if waiting.queries.iter().any(|other| other.query == hello.query) {
            let message =
                "the processes cannot tell this query from another: give each a `query_name`";
            return Err(Error::new(ErrorKind::Query, message));
        }
        waiting.queries.push(hello.clone());
        waiting.refuse_mismatches();
        drop(waiting);
        Ok(Self { shared, query: hello.query.clone() })
    }

    /// The channels of `processes`, once all have called for this query and `attempt`; or else one
    /// that has not called within `limit`.
    pub fn take(
        &self,
        processes: Range<usize>,
        attempt: Option<u64>,
        limit: Duration,
    ) -> Result<Vec<Channel>, usize> {
        let place = |waiting: &Waiting, process| {
            let wanted = (&self.query, attempt, process);
            waiting.callers.iter().position(|Caller { hello, .. }| {
                (&hello.query, hello.attempt, hello.process) == wanted
            })
        };
        let missing = |waiting: &mut Waiting| {
            waiting.callers.retain(|caller| !is_closed(caller.channel.socket()));
            processes.clone().find(|process| place(waiting, *process).is_none())
        };
        let mut waiting = self.shared.waiting.lock();
        self.shared.arrived.wait_while_for(
            &mut waiting,
            |waiting| missing(waiting).is_some(),
            limit,
        );
        if let Some(process) = missing(&mut waiting) {
            return Err(process);
        }
        let remove =
            |process| place(&waiting, process).map(|at| waiting.callers.remove(at).channel);
        Ok(processes.filter_map(remove).collect())
    }

    /// What might explain why `process` has not come.
    pub fn hint(&self, process: usize) -> Option<String> {
        let waiting = self.shared.waiting.lock();
        let elsewhere = waiting
            .callers
            .iter()
            .find(|Caller { hello, .. }| hello.process == process && hello.query != self.query);
        let elsewhere = elsewhere.map(|Caller { hello, .. }| {
            format!("it has called for the query `{}`, and this is `{}`", hello.query, self.query)
        });
        elsewhere.or_else(|| waiting.last_refusal.clone())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut listeners = LISTENERS.lock();
        self.shared.waiting.lock().queries.retain(|hello| hello.query != self.query);
        listeners.retain(|listener| !listener.shared.waiting.lock().queries.is_empty());
    }
}
