//! A process's listening socket, which all its queries share. Callers that have shown the secret
//! wait here until their query takes them, and all others are turned away.

use std::collections::VecDeque;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use penstock_core::error::{Context, Error, ErrorKind, Result};

use super::Cluster;
use super::handshake::{Hello, PATIENCE, Timed, answer, is_closed};
use crate::io::spawn;

/// With more unfinished handshakes, the oldest is cut off, so silent callers cannot keep a peer out.
const MAX_HANDSHAKES: usize = 64;

#[derive(Default)]
struct Lobby {
    /// What each active query says of itself.
    queries: Vec<Hello>,
    callers: Vec<(Hello, TcpStream)>,
    /// Why the last caller that might have been a peer was turned away.
    last_refusal: Option<String>,
}

impl Lobby {
    fn refuse_mismatches(&mut self) {
        let Self { queries, callers, last_refusal } = self;
        callers.retain(|(caller, socket)| {
            let Some(reason) = queries.iter().find_map(|own| own.mismatch(caller)) else {
                return true;
            };
            let _ = Timed::new(socket).and_then(|mut peer| peer.send_verdict(&Err(reason.clone())));
            let refusal = format!("process {} was turned away, because {reason}", caller.process);
            tracing::warn!("{refusal}");
            *last_refusal = Some(refusal);
            false
        });
    }
}

#[derive(Default)]
struct Shared {
    lobby: Mutex<Lobby>,
    arrived: Condvar,
    closed: AtomicBool,
}

impl Shared {
    fn receive(&self, socket: &TcpStream, from: SocketAddr, secret: &str) {
        let greeted = answer(socket, secret).and_then(|hello| Ok((hello, socket.try_clone()?)));
        let mut lobby = self.lobby.lock();
        match greeted {
            Ok((hello, socket)) => {
                lobby
                    .callers
                    .retain(|(old, _)| (old.process, &old.query) != (hello.process, &hello.query));
                lobby.callers.push((hello, socket));
                lobby.refuse_mismatches();
                self.arrived.notify_all();
            }
            Err(_) if self.closed.load(SeqCst) => {}
            Err(error) => {
                let refusal = format!("a connection from {from} was turned away: {error}");
                tracing::warn!("{refusal}");
                if error.kind() == std::io::ErrorKind::PermissionDenied {
                    lobby.last_refusal = Some(refusal);
                }
            }
        }
    }

    fn listen(self: Arc<Self>, listener: TcpListener, secret: String) {
        let mut handshakes = VecDeque::<Weak<TcpStream>>::new();
        let subscriber = tracing::dispatcher::get_default(Clone::clone);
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
            let subscriber = subscriber.clone();
            let _ = spawn("cluster-handshake".into(), move || {
                tracing::dispatcher::with_default(&subscriber, || {
                    shared.receive(&socket, from, &secret)
                });
            });
        }
    }
}

struct Gate {
    /// The address as it was given, and the secret.
    identity: (String, String),
    bound: SocketAddr,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

/// The gates that are open. Each closes with its last query.
static GATES: Mutex<Vec<Gate>> = Mutex::new(Vec::new());

impl Gate {
    fn open(identity: (String, String)) -> Result<Self> {
        let failed = || format!("cannot listen on {}", identity.0);
        let listener = TcpListener::bind(&identity.0).context(failed)?;
        let (bound, shared) = (listener.local_addr().context(failed)?, Arc::<Shared>::default());
        let (own, secret) = (shared.clone(), identity.1.clone());
        let subscriber = tracing::dispatcher::get_default(Clone::clone);
        let thread = spawn("cluster-listen".into(), move || {
            tracing::dispatcher::with_default(&subscriber, || own.listen(listener, secret));
        })?;
        Ok(Self { identity, bound, shared, thread: Some(thread) })
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.shared.closed.store(true, SeqCst);
        // Only a connection wakes a thread that waits for one.
        if TcpStream::connect_timeout(&self.bound, PATIENCE).is_ok() {
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}

/// One query's place at the gate.
pub(super) struct Reception {
    shared: Arc<Shared>,
    query: String,
}

impl Reception {
    pub fn open(cluster: &Cluster, hello: &Hello) -> Result<Self> {
        let identity = (cluster.peers[cluster.process].clone(), cluster.secret.clone());
        let mut gates = GATES.lock();
        let shared = match gates.iter().find(|gate| gate.identity == identity) {
            Some(gate) => gate.shared.clone(),
            None => gates.push_mut(Gate::open(identity)?).shared.clone(),
        };
        let mut lobby = shared.lobby.lock();
        if lobby.queries.iter().any(|other| other.query == hello.query) {
            let message =
                "the processes cannot tell this query from another: give each a `query_name`";
            return Err(Error::new(ErrorKind::Query, message));
        }
        lobby.queries.push(hello.clone());
        lobby.refuse_mismatches();
        drop(lobby);
        Ok(Self { shared, query: hello.query.clone() })
    }

    /// The sockets of `processes`, once all have called for this query and `attempt`; or else one
    /// that has not called within `limit`.
    pub fn take(
        &self,
        processes: Range<usize>,
        attempt: Option<u64>,
        limit: Duration,
    ) -> Result<Vec<TcpStream>, usize> {
        let place = |lobby: &Lobby, process| {
            let wanted = (&self.query, attempt, process);
            lobby
                .callers
                .iter()
                .position(|(hello, _)| (&hello.query, hello.attempt, hello.process) == wanted)
        };
        let missing = |lobby: &mut Lobby| {
            lobby.callers.retain(|(_, socket)| !is_closed(socket));
            processes.clone().find(|process| place(lobby, *process).is_none())
        };
        let mut lobby = self.shared.lobby.lock();
        self.shared.arrived.wait_while_for(&mut lobby, |lobby| missing(lobby).is_some(), limit);
        if let Some(process) = missing(&mut lobby) {
            return Err(process);
        }
        let remove = |process| place(&lobby, process).map(|at| lobby.callers.remove(at).1);
        Ok(processes.filter_map(remove).collect())
    }

    /// What might explain why `process` has not come.
    pub fn hint(&self, process: usize) -> Option<String> {
        let lobby = self.shared.lobby.lock();
        let elsewhere = lobby
            .callers
            .iter()
            .find(|(hello, _)| hello.process == process && hello.query != self.query);
        let elsewhere = elsewhere.map(|(hello, _)| {
            format!("it has called for the query `{}`, and this is `{}`", hello.query, self.query)
        });
        elsewhere.or_else(|| lobby.last_refusal.clone())
    }
}

impl Drop for Reception {
    fn drop(&mut self) {
        let mut gates = GATES.lock();
        self.shared.lobby.lock().queries.retain(|hello| hello.query != self.query);
        gates.retain(|gate| !gate.shared.lobby.lock().queries.is_empty());
    }
}
