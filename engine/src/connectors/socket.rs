//! Lines of text from a TCP connection.

use std::io::{BufRead, BufReader, Read as _};
use std::net::{Shutdown, TcpStream};
use std::str::Utf8Error;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use penstock_core::connector::{
    Backlog, Batch, Description, Ledger, Offset, Placement, Planner, Read, ReadContext, Reader,
    RowBuffer, SimpleSource, Source, SourceContext, Split,
};
use penstock_core::error::{Context, Error, ErrorKind, Result};
use penstock_core::record::Schema;
use serde_bytes::ByteBuf;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::in_process::stream::{Item, Items, Polled};
use crate::format::{Decode, Decoder, FormatContext, decode_into};
use crate::io::spawn;

const MAX_LINE_BYTES: u64 = 16 << 20;

/// A source of the lines that a TCP server sends, such as `nc -l 9999`. Each run connects anew.
/// Lines cannot be read again, so it is for trying things out: a failure loses the uncommitted ones.
///
/// ```
/// use penstock::connectors::Socket;
/// use penstock::format::Json;
/// use penstock::prelude::*;
///
/// let session = Session::new()?;
/// let lines = session.read_stream().source(Socket::new("127.0.0.1:9999")).load::<String>()?;
/// let pairs = Socket::new("127.0.0.1:9999").format(Json);
/// let pairs = session.read_stream().source(pairs).load::<(String, i64)>()?;
/// # Ok::<(), penstock::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Socket<F = fn(&[u8]) -> Result<String, Utf8Error>> {
    address: String,
    format: Arc<F>,
}

impl Socket {
    /// Connects to `address`, such as `127.0.0.1:9999`, when the query starts. A row is a `String`.
    pub fn new(address: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            format: Arc::new(|line| str::from_utf8(line).map(str::to_owned)),
        }
    }

    /// Decodes each line with this format. A line that it refuses is a bad row.
    pub fn format<F>(self, format: F) -> Socket<F> {
        Socket { address: self.address, format: Arc::new(format) }
    }
}

impl<T, F: Decode<T>> Source<T> for Socket<F> {
    fn describe(&self) -> Description {
        Description::new("socket", self.address.clone()).unreplayable()
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        let lines =
            connect(&self.address).context(|| format!("cannot connect to {}", self.address))?;
        let (lines, count) = (Polled::new(lines, None, cx)?, cx.start()?.flatten());
        Ok(Box::new(LinePlanner { lines, count, is_frozen: false, cx: cx.clone() }))
    }

    fn open(&self, split: &Split, cx: &ReadContext<'_>) -> Result<Box<dyn Reader<T>>> {
        let format_cx = FormatContext::new(&Schema::Any).stopped_by(cx.stopping());
        let decoder = self.format.clone().decoder(&format_cx)?;
        Ok(Box::new(LineReader { lines: split.spec()?, next: 0, decoder }))
    }

    fn locate(&self, _: &Split, position: u64) -> String {
        format!("{}, row {} of its batch", Source::<T>::describe(self), position + 1)
    }
}

/// Makes a batch of the lines that have come. They travel in its one split.
struct LinePlanner {
    lines: Polled<ByteBuf>,
    /// How many lines all runs together have planned.
    count: Option<u64>,
    is_frozen: bool,
    cx: SourceContext,
}

impl Planner for LinePlanner {
    fn plan(&mut self, _: &mut Ledger) -> Result<Option<Batch>> {
        // A frozen run goes on while more lines were waiting than a batch takes.
        if !self.is_frozen || self.lines.has_more() && !self.cx.is_stopping() {
            self.lines.latest_offset()?;
        }
        let lines = self.lines.get_batch(None, &0)?;
        if lines.is_empty() {
            return Ok(None);
        }
        *self.count.get_or_insert(0) += lines.len() as u64;
        let split = Split::new("0", &lines)?.placed(Placement::WithPlanner);
        Ok(Some(Batch::new(vec![split], Backlog::None)))
    }

    fn offset(&self) -> Result<Offset> {
        Offset::new(&self.count)
    }

    fn freeze(&mut self, _: &mut Ledger) -> Result<()> {
        self.is_frozen = true;
        self.lines.latest_offset().map(drop)
    }

    fn poll_after(&self) -> Option<Duration> {
        None
    }
}

struct LineReader<D> {
    lines: Vec<ByteBuf>,
    next: usize,
    decoder: D,
}

impl<T, D: Decoder<T>> Reader<T> for LineReader<D> {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        while !out.is_full() {
            let Some(line) = self.lines.get(self.next) else { return Ok(Read::Done) };
            decode_into(&mut self.decoder, line, self.next as u64, line.len() + 1, out)?;
            self.next += 1;
        }
        Ok(Read::More)
    }
}

/// Ends the reading thread, when the run ends.
struct Connection(TcpStream);

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

fn connect(address: &str) -> Result<Items<ByteBuf>> {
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
    Ok(Box::pin(ReceiverStream::new(receiver).map(move |line: Item<ByteBuf>| {
        let _open = &connection;
        line
    })))
}

fn read_line(input: &mut impl BufRead) -> Result<Option<ByteBuf>> {
    let mut line = Vec::new();
    if input.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64 == MAX_LINE_BYTES {
        return Err(Error::new(ErrorKind::Data, "a line is longer than 16 MiB"));
    }
    if line.is_empty() {
        return Ok(None);
    }
    while line.pop_if(|byte| matches!(byte, b'\r' | b'\n')).is_some() {}
    Ok(Some(line.into()))
}
