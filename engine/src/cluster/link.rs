//! The connection to one peer. Each frame is a byte for its kind, its length, and its body.

use std::io::{self, BufReader, ErrorKind as IoKind, IoSlice, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_core::codec::{decode, encode_by_serde};
use penstock_core::error::{Error, Result};
use serde::Serialize;

use super::farewell::{Farewell, peer_lost};

const BEAT: u8 = 0;
const ROWS: u8 = 1;
const MESSAGE: u8 = 2;
const FAREWELL: u8 = 3;

/// How long a process that is leaving waits for its farewell to be returned.
const LINGER: Duration = Duration::from_secs(1);

pub(crate) enum Frame {
    /// Bytes of the dataflow, which have been added to the caller's buffer.
    Rows,
    Message(Vec<u8>),
    /// The peer has ended its run, or has been lost. `true` says that the query was drained.
    End(Result<bool>),
}

struct Inlet {
    input: BufReader<TcpStream>,
    end: Option<Result<bool>>,
}

pub(crate) struct Link {
    /// Names this process and the peer in messages.
    names: (String, String),
    timeout: Duration,
    socket: TcpStream,
    /// Held while a frame is written.
    writing: Mutex<()>,
    inlet: Mutex<Inlet>,
    leaving: AtomicBool,
}

impl Link {
    pub(super) fn new(
        socket: TcpStream,
        names: (String, String),
        timeout: Duration,
    ) -> Result<Self> {
        socket.set_read_timeout(Some(timeout))?;
        // A write that is stuck ends when the reader gives up on the peer.
        socket.set_write_timeout(None)?;
        let inlet = Mutex::new(Inlet { input: BufReader::new(socket.try_clone()?), end: None });
        Ok(Self { names, timeout, socket, writing: Mutex::new(()), inlet, leaving: false.into() })
    }

    /// A failure is for the reader to find, which may still have the peer's farewell to read.
    fn write(&self, kind: u8, body: &[u8]) {
        let (kind, len) = ([kind], (body.len() as u64).to_le_bytes());
        let mut parts = &mut [&kind, &len[..], body].map(IoSlice::new)[..];
        while !parts.is_empty() {
            match (&self.socket).write_vectored(parts) {
                Err(error) if error.kind() == IoKind::Interrupted => {}
                Ok(0) | Err(_) => return drop(self.socket.shutdown(Shutdown::Write)),
                Ok(written) => IoSlice::advance_slices(&mut parts, written),
            }
        }
    }

    fn send_frame(&self, kind: u8, body: &[u8]) {
        let _writing = self.writing.lock();
        self.write(kind, body);
    }

    pub fn send_rows(&self, bytes: &[u8]) {
        self.send_frame(ROWS, bytes);
    }

    pub fn send(&self, message: &impl Serialize) {
        self.send_frame(MESSAGE, &encoded(message));
    }

    /// Sends heartbeats until the link is closed and the thread is unparked.
    pub(super) fn beat(&self) {
        while !self.leaving.load(SeqCst) {
            self.send_frame(BEAT, &[]);
            // The peer may have a shorter timeout than this process.
            std::thread::park_timeout((self.timeout / 5).min(Duration::from_millis(500)));
        }
    }

    /// The error for a peer that cannot be counted on any more.
    pub fn lost(&self, why: impl std::fmt::Display) -> Error {
        peer_lost(format!("{} has lost {}: {why}", self.names.0, self.names.1))
    }

    /// Waits for the next frame. Once the link has ended, it gives that end again.
    pub fn receive(&self, rows: &mut Vec<u8>) -> Frame {
        let Inlet { input, end } = &mut *self.inlet.lock();
        while end.is_none() {
            match read_frame(input, rows) {
                Ok((ROWS, _)) => return Frame::Rows,
                Ok((MESSAGE, body)) => return Frame::Message(body),
                Ok((BEAT, _)) => {}
                Ok((_, body)) => *end = Some(decode(&body).and_then(Farewell::outcome)),
                Err(error) => {
                    let _ = self.socket.shutdown(Shutdown::Both);
                    *end = Some(Err(match error.kind() {
                        IoKind::UnexpectedEof => self.lost("it closed the connection"),
                        IoKind::WouldBlock | IoKind::TimedOut => {
                            self.lost(format_args!("it has been silent for {:?}", self.timeout))
                        }
                        _ => self.lost(error),
                    }));
                }
            }
        }
        Frame::End(end.clone().expect("the link has ended"))
    }

    pub(super) fn say_farewell(&self, farewell: &Farewell) {
        self.leaving.store(true, SeqCst);
        let _ = self.socket.set_write_timeout(Some(LINGER));
        if let Some(_writing) = self.writing.try_lock_for(LINGER) {
            self.write(FAREWELL, &encoded(farewell));
        }
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    /// Reads on until the peer's farewell, since closing a socket with unread input can lose what
    /// was last written to it.
    pub(super) fn close(&self) {
        let deadline = Instant::now() + LINGER;
        if let Some(mut inlet) = self.inlet.try_lock_until(deadline) {
            let _ = self.socket.set_read_timeout(Some(LINGER));
            while inlet.end.is_none() && Instant::now() < deadline {
                let frame = read_frame(&mut inlet.input, &mut Vec::new());
                if !matches!(frame, Ok((BEAT | ROWS | MESSAGE, _))) {
                    break;
                }
            }
            inlet.end.get_or_insert_with(|| Err(self.lost("the run has ended")));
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
fn read_frame(input: &mut impl Read, rows: &mut Vec<u8>) -> io::Result<(u8, Vec<u8>)> {
    let mut head = [0; 9];
    input.read_exact(&mut head)?;
    let ([kind, len @ ..], mut body) = (head, Vec::new());
    let (len, target) = (u64::from_le_bytes(len), if kind == ROWS { rows } else { &mut body });
    // The length is not trusted with more memory than this before the bytes have come.
    target.reserve(len.min(16 << 20) as usize);
    match input.take(len).read_to_end(target)? as u64 == len {
        true => Ok((kind, body)),
        false => Err(IoKind::UnexpectedEof.into()),
    }
}
