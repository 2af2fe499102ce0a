//! Lines of text from a TCP connection.

use std::io::{BufRead, BufReader, Read};
use std::net::{Shutdown, TcpStream};

use futures::StreamExt;
use penstock_core::connector::{Description, Simple};
use penstock_core::error::{Context, Error, ErrorKind, Result};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::in_process::stream::{Item, Items, Polled};
use crate::io::spawn;

const MAX_LINE_BYTES: u64 = 16 << 20;

/// A source of the lines that a TCP server sends, such as `nc -l 9999`. Each run connects anew.
/// Lines cannot be read again, so it is for trying things out: a failure loses the uncommitted ones.
pub struct Socket(Simple<Polled<String>>);

impl Socket {
    /// Connects to `address`, such as `127.0.0.1:9999`, when the query starts.
    pub fn new(address: impl Into<String>) -> Self {
        let address = address.into();
        Self(Simple::new(Description::new("socket", address.clone()).unreplayable(), move |cx| {
            Polled::new(
                connect(&address).context(|| format!("cannot connect to {address}"))?,
                None,
                cx,
            )
        }))
    }
}

/// Ends the reading thread, when the run ends.
struct Connection(TcpStream);

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

fn connect(address: &str) -> Result<Items<String>> {
    let connection = Connection(TcpStream::connect(address)?);
    let (mut input, (sender, receiver)) =
        (BufReader::new(connection.0.try_clone()?), mpsc::channel(4096));
    spawn("socket".to_owned(), move || {
        while let Some(line) = read_line(&mut input).transpose() {
            let failed = line.is_err();
            if sender.blocking_send(line.map(|line| (line, None))).is_err() || failed {
                return;
            }
        }
    })?;
    Ok(Box::pin(ReceiverStream::new(receiver).map(move |line: Item<String>| {
        let _open = &connection;
        line
    })))
}

fn read_line(input: &mut impl BufRead) -> Result<Option<String>> {
    let mut line = Vec::new();
    if input.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64 == MAX_LINE_BYTES {
        return Err(Error::new(ErrorKind::Data, "a line is longer than 16 MiB"));
    }
    let not_text = |error| Error::new(ErrorKind::Data, format!("a line is not UTF-8: {error}"));
    Ok(std::str::from_utf8(&line)
        .map_err(not_text)?
        .split_inclusive('\n')
        .next()
        .map(|line| line.trim_end_matches(['\r', '\n']).to_owned()))
}

delegate_source!([] Socket, String, 0);
opaque_debug!(Socket);
