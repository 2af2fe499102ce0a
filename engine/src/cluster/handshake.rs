//! How two processes show each other that they have the secret, without sending it.
//!
//! 1. The listener sends a greeting with a random challenge.
//! 2. The caller sends its own, its [`Hello`], and an HMAC of all three.
//! 3. The listener sends an HMAC of the same, under another label. A stranger gets zeros instead.
//! 4. Once the listener's query takes or refuses the call, it sends a [`Verdict`].
//!    The caller confirms a welcome, to show that it is still there.

use std::io::{self, ErrorKind as IoKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

const MAGIC: &[u8; 10] = b"penstock/1";

/// How long the other side may take over its part.
pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Who is calling, and what it runs.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Hello {
    /// The version of Penstock.
    pub version: String,
    /// The hash of the executable, where that can be read.
    pub build: Option<u64>,
    /// The caller's index in `peers`.
    pub process: usize,
    /// The address of every process.
    pub peers: Vec<String>,
    /// How many workers it has.
    pub workers: usize,
    /// The name by which all processes know the query.
    pub query: String,
    /// The hash of the plan's text.
    pub plan: u64,
    /// The number that process 0 gave this attempt to connect. `None` in a call to process 0.
    pub attempt: Option<u64>,
}

/// A welcome to the attempt of this number, or the reason for a refusal.
pub(super) type Verdict = Result<u64, String>;

impl Hello {
    /// Why `caller` cannot take part in any query of this process.
    pub fn mismatch(&self, caller: &Self) -> Option<String> {
        let Self { version, peers, workers, .. } = self;
        Some(if caller.version != *version {
            format!("they run Penstock {} and {version}", caller.version)
        } else if caller.build.zip(self.build).is_some_and(|(a, b)| a != b) {
            "they are different builds: give every process the same binary".to_owned()
        } else if caller.peers != *peers
            || !(self.process + 1..peers.len()).contains(&caller.process)
        {
            format!(
                "they disagree on the peers: {} and {}",
                caller.peers.join(","),
                peers.join(",")
            )
        } else if caller.query != self.query {
            return None;
        } else if caller.workers != *workers {
            format!(
                "they have {} and {workers} workers: set PENSTOCK_WORKERS alike",
                caller.workers
            )
        } else if caller.plan != self.plan {
            "their queries differ: compare what `explain()` gives, and the sinks".to_owned()
        } else {
            return None;
        })
    }
}

/// Whether the other side has closed a socket on which it has nothing to say yet.
pub(super) fn is_closed(socket: &TcpStream) -> bool {
    let peeked = socket.set_nonblocking(true).and_then(|()| socket.peek(&mut [0]));
    let open = peeked.map_or_else(|error| error.kind() == IoKind::WouldBlock, |len| len > 0);
    socket.set_nonblocking(false).is_err() || !open
}

fn invalid(what: &str) -> io::Error {
    io::Error::new(IoKind::InvalidData, what)
}

/// A socket that must have given all that is asked of it by a deadline, however it trickles.
pub(super) struct Timed<'a> {
    socket: &'a TcpStream,
    deadline: Instant,
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let silent = || io::Error::new(IoKind::TimedOut, "it did not answer in time");
        let left =
            self.deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        self.socket.set_read_timeout(Some(left.ok_or_else(silent)?))?;
        match self.socket.read(buffer) {
            Err(error) if error.kind() == IoKind::WouldBlock => Err(silent()),
            Ok(0) => Err(io::Error::new(IoKind::UnexpectedEof, "it closed the connection")),
            read => read,
        }
    }
}

impl<'a> Timed<'a> {
    pub fn new(socket: &'a TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(HANDSHAKE_TIMEOUT))?;
        Ok(Self { socket, deadline: Instant::now() + HANDSHAKE_TIMEOUT })
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes).map(|()| bytes)
    }

    pub fn message(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; u16::from_be_bytes(self.array()?).into()];
        self.read_exact(&mut bytes).map(|()| bytes)
    }

    pub fn send(&mut self, message: &[u8]) -> io::Result<()> {
        let len = u16::try_from(message.len()).map_err(|_| invalid("the message is too long"))?;
        self.socket.write_all(&[&len.to_be_bytes(), message].concat())
    }

    pub fn send_verdict(&mut self, verdict: &Verdict) -> io::Result<()> {
        self.send(&serde_json::to_vec(verdict)?)
    }

    /// Exchanges greetings, and gives this side's challenge and the other's.
    fn greet(&mut self) -> io::Result<([u8; 16], [u8; 16])> {
        let own = uuid::Uuid::new_v4().into_bytes();
        self.socket.write_all(&[&MAGIC[..], &own].concat())?;
        if self.array()? != *MAGIC {
            return Err(invalid("it is not a Penstock process"));
        }
        Ok((own, self.array()?))
    }
}

fn proof(secret: &str, label: &str, challenges: [[u8; 16]; 2], hello: &[u8]) -> Hmac<Sha256> {
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("HMAC takes any key");
    mac.chain_update(label).chain_update(challenges.as_flattened()).chain_update(hello)
}

fn other_secret() -> io::Error {
    io::Error::new(IoKind::PermissionDenied, "it has another secret")
}

/// The caller's steps 1 to 3.
pub(super) fn call(socket: &TcpStream, secret: &str, hello: &Hello) -> io::Result<()> {
    let (mut peer, hello) = (Timed::new(socket)?, serde_json::to_vec(hello)?);
    let (own, other) = peer.greet()?;
    peer.send(&hello)?;
    peer.send(&proof(secret, "caller", [other, own], &hello).finalize().into_bytes())?;
    let expected = proof(secret, "listen", [other, own], &hello);
    expected.verify_slice(&peer.message()?).map_err(|_| other_secret())
}

/// The listener's steps 1 to 3.
pub(super) fn answer(socket: &TcpStream, secret: &str) -> io::Result<Hello> {
    let mut peer = Timed::new(socket)?;
    let (own, other) = peer.greet()?;
    let hello = peer.message()?;
    if proof(secret, "caller", [own, other], &hello).verify_slice(&peer.message()?).is_err() {
        return peer.send(&[0; 32]).and(Err(other_secret()));
    }
    peer.send(&proof(secret, "listen", [own, other], &hello).finalize().into_bytes())?;
    serde_json::from_slice(&hello).or_else(|_| {
        let reason = "they run different versions of Penstock";
        peer.send_verdict(&Err(reason.to_owned())).and(Err(invalid(reason)))
    })
}
