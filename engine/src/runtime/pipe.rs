//! A connection, as the socket that timely expects.
//!
//! Timely panics when a socket fails or ends in the middle of a message. So this one never fails,
//! gives only whole messages, and ends with timely's own closing message however the connection ends.
//! The thread that reads it for timely also hands on the connection's other frames.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;

use timely::communication::allocator::zero_copy::stream::Stream;
use timely::communication::networking::MessageHeader;

use crate::cluster::{Frame, PeerConnection};

/// Takes the frames of a connection that are not rows.
pub(super) type Handler = Arc<dyn Fn(Frame) + Send + Sync>;

pub(super) struct Pipe {
    connection: Arc<PeerConnection>,
    handler: Handler,
    received: Vec<u8>,
    /// How much of `received` timely has been given.
    given: usize,
    /// How much of it is whole messages.
    whole: usize,
    ended: bool,
}

impl Pipe {
    pub fn new(connection: Arc<PeerConnection>, handler: Handler) -> Self {
        Self { connection, handler, received: Vec::new(), given: 0, whole: 0, ended: false }
    }

    fn receive(&mut self) -> io::Result<()> {
        self.received.drain(..self.whole);
        (self.given, self.whole) = (0, 0);
        match self.connection.receive(&mut self.received) {
            Frame::Rows => {
                while let Some(header) = MessageHeader::try_read(&self.received[self.whole..]) {
                    match header.length {
                        // The peer's workers are gone, but it has yet to say why.
                        0 => self.received.truncate(self.whole),
                        _ => self.whole += header.required_bytes(),
                    }
                }
            }
            message @ Frame::Message(_) => (self.handler)(message),
            end @ Frame::End(_) => {
                (self.handler)(end);
                let [channel, source, target_lower, target_upper, length, seqno] = [0; 6];
                let last =
                    MessageHeader { channel, source, target_lower, target_upper, length, seqno };
                self.received.clear();
                last.write_to(&mut self.received)?;
                (self.whole, self.ended) = (self.received.len(), true);
            }
        }
        Ok(())
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.given == self.whole && !self.ended {
            self.receive()?;
        }
        let len = (&self.received[self.given..self.whole]).read(buffer)?;
        self.given += len;
        Ok(len)
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.connection.send_rows(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Pipe {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(Self::new(self.connection.clone(), self.handler.clone()))
    }

    fn set_nonblocking(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn shutdown(&self, _: Shutdown) -> io::Result<()> {
        Ok(())
    }
}
