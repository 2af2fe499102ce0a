//! The connection to one peer. It carries rows, messages and heartbeats, each in frames of its own.
//!
//! Sending never fails. Whatever goes wrong shows on the reading side, as a [`Frame::End`], so that
//! a run learns of it in one place.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_core::codec::{decode, encode_by_serde};
use penstock_core::error::{Error, Result};
use serde::Serialize;

use super::channel::{Channel, Receiver, Sender};
use super::close_reason::{CloseReason, peer_lost};
use super::settings::Cluster;

// The kinds of frame.
const HEARTBEAT: u8 = 0;
const ROWS: u8 = 1;
const MESSAGE: u8 = 2;
const CLOSE: u8 = 3;

/// How long a process that is closing waits for the peer to close too.
const LINGER: Duration = Duration::from_secs(1);

/// What [`PeerConnection::receive`] gives.
pub(crate) enum Frame {
    /// Bytes of the dataflow, which have been added to the caller's buffer.
    Rows,
    /// An encoded message from the peer's [`PeerConnection::send`].
    Message(Vec<u8>),
    /// The peer has ended its run, or has been lost. `true` says that the query was drained.
    End(Result<bool>),
}

/// The reading side of a connection.
struct Incoming {
    input: Receiver,
    /// How the connection ended, once it has.
    end: Option<Result<bool>>,
}

/// An encrypted connection, on which any thread may send.
pub(crate) struct PeerConnection {
    /// The index of this process.
    own_process: usize,
    /// What messages call the peer.
    peer_name: String,
    /// How long the peer may be silent before it counts as lost.
    timeout: Duration,
    socket: TcpStream,
    outgoing: Mutex<Sender>,
    incoming: Mutex<Incoming>,
    /// Stops the heartbeats.
    closing: AtomicBool,
}

impl PeerConnection {
    /// The connection to the process `peer`.
    pub(super) fn new(channel: Channel, cluster: &Cluster, peer: usize) -> Result<Self> {
        let (socket, timeout) = (channel.socket().try_clone()?, cluster.peer_timeout);
        let Channel { sender, mut receiver } = channel;
        receiver.set_timeout(timeout)?;
        // A write that is stuck ends when the reader gives up on the peer.
        socket.set_write_timeout(None)?;
        Ok(Self {
            own_process: cluster.process,
            peer_name: cluster.name(peer),
            timeout,
            socket,
            outgoing: Mutex::new(sender),
            incoming: Mutex::new(Incoming { input: receiver, end: None }),
            closing: false.into(),
        })
    }

    /// Writes a frame. A failure is left for the reader to report, since the peer may have sent a
    /// [`CloseReason`] that explains it.
    fn write(&self, outgoing: &mut Sender, kind: u8, body: &[u8]) {
        if outgoing.send(kind, body).is_err() {
            let _ = self.socket.shutdown(Shutdown::Write);
        }
    }

    fn send_frame(&self, kind: u8, body: &[u8]) {
        self.write(&mut self.outgoing.lock(), kind, body);
    }

    /// Sends bytes of the dataflow.
    pub fn send_rows(&self, bytes: &[u8]) {
        self.send_frame(ROWS, bytes);
    }

    /// Sends one of the engine's own messages.
    pub fn send(&self, message: &impl Serialize) {
        self.send_frame(MESSAGE, &encoded(message));
    }

    /// Sends heartbeats until the connection is closing and the thread is unparked.
    pub(super) fn send_heartbeats(&self) {
        while !self.closing.load(SeqCst) {
            self.send_frame(HEARTBEAT, &[]);
            // The peer may have a shorter timeout than this process.
            std::thread::park_timeout((self.timeout / 5).min(Duration::from_millis(500)));
        }
    }

    /// The error for a peer that cannot be counted on any more.
    pub fn lost(&self, why: impl std::fmt::Display) -> Error {
        peer_lost(format!("process {} has lost {}: {why}", self.own_process, self.peer_name))
    }

    /// Waits for the next frame. Once the connection has ended, it gives that end again.
    pub fn receive(&self, rows: &mut Vec<u8>) -> Frame {
        let Incoming { input, end } = &mut *self.incoming.lock();
        while end.is_none() {
            match read_frame(input, rows) {
                Ok((ROWS, _)) => return Frame::Rows,
                Ok((MESSAGE, body)) => return Frame::Message(body),
                Ok((HEARTBEAT, _)) => {}
                Ok((_, body)) => *end = Some(decode(&body).and_then(CloseReason::outcome)),
                Err(error) => {
                    let _ = self.socket.shutdown(Shutdown::Both);
                    *end = Some(Err(self.lost(error)));
                }
            }
        }
        Frame::End(end.clone().expect("the connection has ended"))
    }

    /// Sends the last frame. It gives up if the peer does not take it within [`LINGER`].
    pub(super) fn send_close(&self, reason: &CloseReason) {
        self.closing.store(true, SeqCst);
        let _ = self.socket.set_write_timeout(Some(LINGER));
        if let Some(mut outgoing) = self.outgoing.try_lock_for(LINGER) {
            self.write(&mut outgoing, CLOSE, &encoded(reason));
        }
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    /// Reads on until the peer's last frame, since closing a socket with unread input can lose what
    /// was last written to it.
    pub(super) fn finish_close(&self) {
        let deadline = Instant::now() + LINGER;
        if let Some(mut incoming) = self.incoming.try_lock_until(deadline) {
            let _ = incoming.input.set_timeout(LINGER);
            while incoming.end.is_none() && Instant::now() < deadline {
                let frame = read_frame(&mut incoming.input, &mut Vec::new());
                if !matches!(frame, Ok((HEARTBEAT | ROWS | MESSAGE, _))) {
                    break;
                }
            }
            incoming.end.get_or_insert_with(|| Err(self.lost("the run has ended")));
        }
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

fn encoded(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_by_serde(message, &mut bytes).expect("the engine's messages can be encoded");
    bytes
}

/// The kind of the next frame, and its body unless that is rows.
fn read_frame(input: &mut Receiver, rows: &mut Vec<u8>) -> io::Result<(u8, Vec<u8>)> {
    let (head, mut body) = (input.head()?, Vec::new());
    input.body(&head, if head.kind == ROWS { rows } else { &mut body })?;
    Ok((head.kind, body))
}
