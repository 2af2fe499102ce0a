//! What two processes say first, once their channel is open.
//!
//! The caller sends its [`Hello`]. When the listener's query takes or refuses the call, it sends a
//! [`Verdict`]. The caller confirms a welcome, to show that it is still there.

use std::io::{self, ErrorKind as IoKind};
use std::net::TcpStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::channel::{Channel, HANDSHAKE_TIMEOUT};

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

/// Sends one of these first messages. They are JSON, so that any version can read them.
pub(super) fn say(channel: &mut Channel, message: &impl Serialize) -> io::Result<()> {
    channel.sender.send(0, &serde_json::to_vec(message)?)
}

/// Receives one.
pub(super) fn hear<T: DeserializeOwned>(channel: &mut Channel) -> io::Result<T> {
    let (receiver, mut body) = (&mut channel.receiver, Vec::new());
    receiver.set_timeout(HANDSHAKE_TIMEOUT)?;
    receiver.head().and_then(|head| receiver.body(&head, &mut body))?;
    let unknown =
        |_| io::Error::new(IoKind::InvalidData, "they run different versions of Penstock");
    serde_json::from_slice(&body).map_err(unknown)
}

/// Opens a channel on a socket that has connected, and says who is calling.
pub(super) fn call(socket: &TcpStream, secret: &str, hello: &Hello) -> io::Result<Channel> {
    let mut channel = Channel::call(socket, secret)?;
    say(&mut channel, hello).map(|()| channel)
}

/// Opens a channel on a socket that has been accepted, and hears who is calling.
pub(super) fn answer(socket: &TcpStream, secret: &str) -> io::Result<(Hello, Channel)> {
    let mut channel = Channel::answer(socket, secret)?;
    match hear(&mut channel) {
        Err(error) if error.kind() == IoKind::InvalidData => {
            say(&mut channel, &Verdict::Err(error.to_string())).and(Err(error))
        }
        hello => Ok((hello?, channel)),
    }
}
