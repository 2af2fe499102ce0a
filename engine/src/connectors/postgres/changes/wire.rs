//! The messages of a replication connection.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use penstock_core::error::refused;
use penstock_core::time::{Timestamp, secs};
use postgres_protocol::message::frontend;

use super::pgoutput::{Fields, Lsn};
use super::socket::Duplex;
use crate::connectors::postgres::connection::stopped;
use crate::connectors::postgres::failure::{Attempt, Failure};

const BUFFER_BYTES: usize = 256 << 10;

/// The protocol's times count from the year 2000.
const MICROS_BEFORE_2000: i64 = 946_684_800_000_000;

pub(super) struct Wire {
    stream: Box<dyn Duplex>,
    /// The bytes from `start` to `end` have been received and not yet given.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    stopping: Arc<AtomicBool>,
    /// When bytes last came.
    pub heard_at: Instant,
}

impl Wire {
    pub fn new(stream: Box<dyn Duplex>, stopping: Arc<AtomicBool>) -> Self {
        let (buffer, heard_at) = (vec![0; BUFFER_BYTES], Instant::now());
        Self { stream, buffer, start: 0, end: 0, stopping, heard_at }
    }

    pub fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Attempt<()> {
        let mut message = BytesMut::new();
        write(&mut message)?;
        Ok(self.stream.write_all(&message)?)
    }

    /// The length of the next message, as far as it is known.
    fn next_len(&self) -> usize {
        match self.buffer[self.start..self.end].first_chunk::<5>() {
            Some([_, len @ ..]) => 1 + u32::from_be_bytes(*len).max(4) as usize,
            None => 5,
        }
    }

    /// Whether a whole message has been received.
    pub fn has_message(&self) -> bool {
        self.end - self.start >= self.next_len()
    }

    /// Reads once, which waits a short while at most.
    pub fn receive(&mut self) -> Attempt<()> {
        if self.stopping.load(Ordering::Relaxed) {
            return Err(stopped().into());
        }
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        // It grows with what has come, and not by a length that may be no length at all.
        let room = self.next_len().min(2 * self.end).max(self.end).max(BUFFER_BYTES);
        self.buffer.resize(room, 0);
        self.buffer.shrink_to(2 * room);
        match self.stream.read(&mut self.buffer[self.end..]) {
            Ok(0) => return Err(Failure::Transient("the server has closed the connection".into())),
            Ok(read) => (self.end, self.heard_at) = (self.end + read, Instant::now()),
            Err(error) if is_wait(&error) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// The tag and the body of the message that has been received. The server's error is a failure.
    pub fn take(&mut self) -> Attempt<(u8, &[u8])> {
        let message = &self.buffer[self.start..self.start + self.next_len()];
        self.start += message.len();
        match message[0] {
            b'E' => Err(failure_of(&message[5..])),
            tag => Ok((tag, &message[5..])),
        }
    }

    /// Waits for the next message.
    pub fn next(&mut self, limit: Duration) -> Attempt<(u8, &[u8])> {
        let started = Instant::now();
        while !self.has_message() {
            if started.elapsed() > limit {
                return Err(Failure::Transient(format!("the server gave no answer in {limit:?}")));
            }
            self.receive()?;
        }
        self.take()
    }

    /// Runs commands, and gives the values of the last row. After `START_REPLICATION` it returns once
    /// the stream has begun.
    pub fn run(&mut self, commands: &str) -> Attempt<Vec<String>> {
        self.send(|out| frontend::query(commands, out))?;
        let mut row = Vec::new();
        loop {
            match self.next(Duration::MAX)? {
                (b'Z' | b'W', _) => return Ok(row),
                (b'D', body) => {
                    let mut body = Fields(body);
                    let values = (0..body.u16()?).map(|_| match body.u32()? {
                        u32::MAX => Ok(String::new()),
                        len => Ok(String::from_utf8_lossy(body.take(len as usize)?).into_owned()),
                    });
                    row = values.collect::<Attempt<_>>()?;
                }
                _ => {}
            }
        }
    }

    /// Says how far the stream has been read, and up to where the log may go. The server answers with
    /// its own position.
    pub fn report(&mut self, read: Lsn, confirmed: Lsn) -> Attempt<()> {
        let now = Timestamp::now().as_micros() - MICROS_BEFORE_2000;
        let numbers = [read.0, confirmed.0, confirmed.0, now as u64].map(u64::to_be_bytes);
        let status = [b"r", numbers.as_flattened(), &[1]].concat();
        self.send(|out| frontend::CopyData::new(&*status).map(|data| data.write(out)))
    }
}

fn is_wait(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
}

fn failure_of(error: &[u8]) -> Failure {
    let field = |tag: u8| {
        let mut fields = error.split(|byte| *byte == 0);
        fields.find_map(|field| field.strip_prefix(&[tag])).map(String::from_utf8_lossy)
    };
    let (Some(code), Some(message)) = (field(b'C'), field(b'M')) else {
        return refused("the server's answer is not of Postgres's protocol").into();
    };
    let detail = field(b'D').map(|detail| format!(": {}", detail.trim_end_matches('.')));
    Failure::of_code(&code, format!("{message}{} (SQLSTATE {code})", detail.unwrap_or_default()))
}

impl Drop for Wire {
    /// The server hangs up once it has read the last report and let go of the slot.
    fn drop(&mut self) {
        let (mut goodbye, started) = (BytesMut::new(), Instant::now());
        frontend::terminate(&mut goodbye);
        let mut is_open = self.stream.write_all(&goodbye).is_ok();
        while is_open && started.elapsed() < secs(1) {
            is_open =
                self.stream.read(&mut self.buffer).map_or_else(|it| is_wait(&it), |read| read > 0);
        }
    }
}
