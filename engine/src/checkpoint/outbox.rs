//! Stages rows in the checkpoint, for a sink that cannot stage its own.
//!
//! An epoch's files are deleted only once it is published, so one missing file means that it was.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::chunk::Chunk;
use penstock_core::codec::{Cursor, put_bytes};
use penstock_core::connector::{
    AnyBatchSink, AnyStagedSink, AnyWriter, Epoch, Rejected, SinkContext,
};
use penstock_core::error::{Error, ErrorKind, Result};

use super::frame;
use crate::storage::Store;

/// A worker writes a file whenever it holds this much.
const FILE_BYTES: usize = 4 << 20;

type Encode = fn(&Chunk, &mut Vec<u8>) -> Result<()>;

pub(crate) struct Outbox {
    store: Arc<dyn Store>,
    encode: Encode,
    /// The sink, and its marker as it was at the start.
    sink: Mutex<(Box<dyn AnyBatchSink>, Option<u64>)>,
}

impl Outbox {
    pub fn new(store: Arc<dyn Store>, encode: Encode, sink: Box<dyn AnyBatchSink>) -> Self {
        Self { store, encode, sink: Mutex::new((sink, None)) }
    }

    /// A chunk as it is staged.
    pub fn piece(&self, chunk: &Chunk) -> Result<Vec<u8>> {
        piece(self.encode, chunk)
    }

    pub fn piece_writer(&self, cx: &SinkContext, epoch: Epoch, worker: usize) -> OutboxWriter {
        let prefix = frame::staged_name(
            "outbox",
            epoch.number,
            &cx.run_id,
            &format!("{}-{worker}", cx.name),
        );
        let (store, encode) = (self.store.clone(), self.encode);
        OutboxWriter { store, encode, prefix, body: Vec::new(), paths: Vec::new() }
    }

    fn pieces(&self, path: &str) -> Result<Vec<Vec<u8>>> {
        let body = frame::require(&*self.store, path)?;
        let (mut input, mut pieces) = (Cursor::new(&body), Vec::new());
        while !input.rest().is_empty() {
            pieces.push(input.bytes()?.to_vec());
        }
        Ok(pieces)
    }
}

impl AnyStagedSink for Outbox {
    fn check(&self, cx: &SinkContext) -> Result<()> {
        let (sink, marker) = &mut *self.sink.lock();
        *marker = sink.open(cx)?;
        match *marker {
            Some(marker) if Some(marker) > cx.committed => Err(Error::new(
                ErrorKind::Query,
                format!(
                    "it has published epoch {marker}, which this checkpoint has not committed: \
                     use the checkpoint that it was written from, or an empty target"
                ),
            )),
            _ => Ok(()),
        }
    }

    fn open(&self, _: &SinkContext) -> Result<()> {
        Ok(())
    }

    fn writer(&self, cx: &SinkContext, epoch: Epoch, worker: usize) -> Result<Box<dyn AnyWriter>> {
        Ok(Box::new(self.piece_writer(cx, epoch, worker)))
    }

    fn publish(&self, cx: &SinkContext, epoch: Epoch, staged: &[String]) -> Result<()> {
        let (sink, marker) = &mut *self.sink.lock();
        let mut published = *marker >= Some(epoch.number);
        if !published && cx.committed == Some(epoch.number) {
            let present = frame::staged_through(&*self.store, "outbox", epoch.number)?;
            published = staged.iter().any(|path| !present.contains(path));
        }
        if !published {
            let mut pieces = staged.iter().flat_map(|path| match self.pieces(path) {
                Ok(pieces) => pieces.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            });
            sink.publish(cx, epoch, &mut pieces)?;
        }
        staged.iter().try_for_each(|path| self.store.delete(path))
    }

    fn clean(&self, _: &SinkContext, _: u64) -> Result<()> {
        Ok(())
    }
}

fn piece(encode: Encode, chunk: &Chunk) -> Result<Vec<u8>> {
    let mut piece = Vec::new();
    encode(chunk, &mut piece).map(|()| piece)
}

pub(crate) struct OutboxWriter {
    store: Arc<dyn Store>,
    encode: Encode,
    prefix: String,
    body: Vec<u8>,
    paths: Vec<String>,
}

impl OutboxWriter {
    pub fn add(&mut self, piece: &[u8]) -> Result<()> {
        put_bytes(&mut self.body, piece);
        if self.body.len() >= FILE_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        if !self.body.is_empty() {
            let path = format!("{}-{}", self.prefix, self.paths.len());
            frame::put(&*self.store, &path, &[&self.body])?;
            self.paths.push(path);
            self.body.clear();
        }
        Ok(())
    }
}

impl AnyWriter for OutboxWriter {
    fn write(&mut self, chunk: Chunk) -> Result<Vec<Rejected>> {
        self.add(&piece(self.encode, &chunk)?).map(|()| Vec::new())
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<String>> {
        self.flush().map(|()| self.paths)
    }
}
