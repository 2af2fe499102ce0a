//! A socket that only the holders of the secret can read or write.
//!
//! `snow` runs the Noise handshake, in which both sides prove the secret and agree on keys for this
//! one connection. After it, a *frame* is a sealed head, with its kind and length, and then its body
//! in sealed pieces. So no byte is acted on before it has been checked, not even a length. Each
//! direction counts its pieces, which shows one that was dropped, repeated or moved.

use std::io::{self, BufReader, ErrorKind as IoKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use snow::{Builder, HandshakeState, StatelessTransportState};

const PROTOCOL: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";

/// Each side starts with this, so that a wrong address or version is not taken for a wrong secret.
const MAGIC: &[u8; 10] = b"penstock/2";

/// A message of the handshake is a public key and a tag.
const HANDSHAKE_BYTES: usize = 32 + TAG_BYTES;
const TAG_BYTES: usize = 16;
const HEAD_BYTES: usize = 9;

/// Noise allows no message of more than 65,535 bytes.
const PIECE_BYTES: usize = u16::MAX as usize - TAG_BYTES;

/// Sealed pieces are written to the socket once they come to this much.
const WRITE_BYTES: usize = 256 << 10;

/// How long the other side may take over each of its parts in joining.
pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Both directions of a connection whose handshake is done.
pub(super) struct Channel {
    pub sender: Sender,
    pub receiver: Receiver,
}

fn other_secret() -> io::Error {
    io::Error::new(IoKind::PermissionDenied, "it has another secret")
}

fn noise<'a>(key: &'a [u8; 32]) -> Result<Builder<'a>, snow::Error> {
    Builder::new(PROTOCOL.parse()?).prologue(MAGIC)?.psk(0, key)
}

/// A socket in the middle of the handshake.
struct Greeting {
    socket: TcpStream,
    input: Input,
    state: HandshakeState,
}

impl Greeting {
    fn new(socket: &TcpStream, secret: &str, is_caller: bool) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(HANDSHAKE_TIMEOUT))?;
        let key = Sha256::digest(secret).into();
        let state = noise(&key).and_then(|noise| match is_caller {
            true => noise.build_initiator(),
            false => noise.build_responder(),
        });
        let (mut socket, mut input) = (socket.try_clone()?, Input::new(socket)?);
        socket.write_all(MAGIC)?;
        if input.take(MAGIC.len())? != MAGIC {
            let what = "it is not a Penstock process of this version";
            return Err(io::Error::new(IoKind::InvalidData, what));
        }
        Ok(Self { socket, input, state: state.map_err(io::Error::other)? })
    }

    fn prove(&mut self) -> io::Result<()> {
        let mut message = [0; HANDSHAKE_BYTES];
        self.state.write_message(&[], &mut message).map_err(io::Error::other)?;
        self.socket.write_all(&message)
    }

    fn is_proved(&mut self) -> io::Result<bool> {
        Ok(self.state.read_message(self.input.take(HANDSHAKE_BYTES)?, &mut []).is_ok())
    }

    fn into_channel(self) -> io::Result<Channel> {
        let Self { socket, input, state } = self;
        let keys = Arc::new(state.into_stateless_transport_mode().map_err(io::Error::other)?);
        Ok(Channel {
            sender: Sender { socket, keys: keys.clone(), pieces: 0, sealed: Vec::new() },
            receiver: Receiver { input, keys, pieces: 0 },
        })
    }
}

impl Channel {
    /// The handshake of the side that has connected.
    pub fn call(socket: &TcpStream, secret: &str) -> io::Result<Self> {
        let mut greeting = Greeting::new(socket, secret, true)?;
        greeting.prove()?;
        if greeting.is_proved()? { greeting.into_channel() } else { Err(other_secret()) }
    }

    /// The handshake of the side that has accepted. Anyone can replay a caller's part of it, so only
    /// a frame shows that the caller has the secret.
    pub fn answer(socket: &TcpStream, secret: &str) -> io::Result<Self> {
        let mut greeting = Greeting::new(socket, secret, false)?;
        if !greeting.is_proved()? {
            // The caller cannot verify these, and so knows why it is turned away.
            return greeting.socket.write_all(&[0; HANDSHAKE_BYTES]).and(Err(other_secret()));
        }
        greeting.prove()?;
        greeting.into_channel()
    }

    pub fn socket(&self) -> &TcpStream {
        &self.sender.socket
    }
}

/// The direction to the peer.
pub(super) struct Sender {
    socket: TcpStream,
    keys: Arc<StatelessTransportState>,
    /// How many it has sealed.
    pieces: u64,
    /// Room for what is about to be written.
    sealed: Vec<u8>,
}

impl Sender {
    pub fn send(&mut self, kind: u8, body: &[u8]) -> io::Result<()> {
        let mut head = [kind; HEAD_BYTES];
        head[1..].copy_from_slice(&(body.len() as u64).to_le_bytes());
        let mut filled = 0;
        for piece in [&head[..]].into_iter().chain(body.chunks(PIECE_BYTES)) {
            if filled >= WRITE_BYTES {
                self.socket.write_all(&self.sealed[..std::mem::take(&mut filled)])?;
            }
            let end = filled + piece.len() + TAG_BYTES;
            self.sealed.resize(end.max(self.sealed.len()), 0);
            let room = &mut self.sealed[filled..end];
            self.keys.write_message(self.pieces, piece, room).map_err(io::Error::other)?;
            (self.pieces, filled) = (self.pieces + 1, end);
        }
        self.socket.write_all(&self.sealed[..filled])
    }
}

/// The direction from the peer.
pub(super) struct Receiver {
    input: Input,
    keys: Arc<StatelessTransportState>,
    /// How many it has opened.
    pieces: u64,
}

/// What a frame says of its body, which comes next.
pub(super) struct Head {
    pub kind: u8,
    len: usize,
}

impl Receiver {
    /// How long each piece may take to come.
    pub fn set_timeout(&mut self, timeout: Duration) -> io::Result<()> {
        self.input.set_timeout(timeout)
    }

    pub fn head(&mut self) -> io::Result<Head> {
        let mut head = [0; HEAD_BYTES];
        self.open(&mut head)?;
        let [kind, len @ ..] = head;
        Ok(Head { kind, len: usize::try_from(u64::from_le_bytes(len)).map_err(io::Error::other)? })
    }

    /// Adds a frame's body to `out`. After an error, what was added must not be used.
    pub fn body(&mut self, head: &Head, out: &mut Vec<u8>) -> io::Result<()> {
        let start = out.len();
        out.resize(start + head.len, 0);
        out[start..].chunks_mut(PIECE_BYTES).try_for_each(|piece| self.open(piece))
    }

    fn open(&mut self, piece: &mut [u8]) -> io::Result<()> {
        let sealed = self.input.take(piece.len() + TAG_BYTES)?;
        let altered = |_| io::Error::other("what it sent has been altered on the way");
        self.keys.read_message(self.pieces, sealed, piece).map_err(altered)?;
        self.pieces += 1;
        Ok(())
    }
}

/// A socket that must give what is asked of it within a time, however it trickles.
struct Input {
    socket: BufReader<TcpStream>,
    timeout: Duration,
    /// Room for what was last asked for.
    taken: Vec<u8>,
}

impl Input {
    fn new(socket: &TcpStream) -> io::Result<Self> {
        let socket = BufReader::new(socket.try_clone()?);
        let mut input = Self { socket, timeout: Duration::ZERO, taken: Vec::new() };
        input.set_timeout(HANDSHAKE_TIMEOUT).map(|()| input)
    }

    fn set_timeout(&mut self, timeout: Duration) -> io::Result<()> {
        self.timeout = timeout;
        self.socket.get_ref().set_read_timeout(Some(timeout))
    }

    fn take(&mut self, len: usize) -> io::Result<&[u8]> {
        let (started, timeout, mut filled) = (Instant::now(), self.timeout, 0);
        let silent =
            || io::Error::new(IoKind::TimedOut, format!("it has been silent for {timeout:?}"));
        self.taken.resize(len.max(self.taken.len()), 0);
        while filled < len {
            match self.socket.read(&mut self.taken[filled..len]) {
                Ok(0) => {
                    return Err(io::Error::new(IoKind::UnexpectedEof, "it closed the connection"));
                }
                Ok(read) if filled + read < len && started.elapsed() > timeout => {
                    return Err(silent());
                }
                Ok(read) => filled += read,
                Err(error) => match error.kind() {
                    IoKind::Interrupted => {}
                    IoKind::WouldBlock | IoKind::TimedOut => return Err(silent()),
                    _ => return Err(error),
                },
            }
        }
        Ok(&self.taken[..len])
    }
}
