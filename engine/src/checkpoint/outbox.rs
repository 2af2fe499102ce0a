//! Stages rows in the checkpoint, for a sink that cannot stage its own.
//!
//! An epoch's files are deleted only once it is published, so one missing file means that it was.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::chunk::Chunk;
use penstock_core::codec::put_bytes;
use penstock_core::connector::{
    AnyBatchSink, AnyStagedSink, AnyWriter, Epoch, Position, Rejected, SinkContext, split_piece,
};
use penstock_core::error::{Context, Error, ErrorKind, Result};

use super::frame;
use super::outbox_order::{Handle, InOrder};
use crate::activity;
use crate::storage::Store;

/// A worker writes a file whenever it holds this much.
const FILE_BYTES: usize = 4 << 20;

type Encode = fn(&Chunk, u64, &mut Vec<u8>) -> Result<()>;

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

    /// Says for each handle whether its file is still there, and so is unpublished.
    pub fn waiting(store: &dyn Store) -> Result<impl Fn(&str) -> bool + use<>> {
        let present = frame::staged_through(store, "outbox", u64::MAX)?;
        Ok(move |handle: &str| present.iter().any(|path| path == Handle::of(handle).path))
    }

    /// Fails if rows are waiting that the sink's type can no longer read.
    pub fn check_waiting(&self, staged: &[String]) -> Result<()> {
        let is_waiting = Self::waiting(&*self.store)?;
        if !staged.iter().all(|handle| is_waiting(handle)) {
            return Ok(());
        }
        let (sink, _) = &*self.sink.lock();
        let unfit = "the last run left rows for it that do not fit its type: run the query as it was, stop it, and then edit it";
        InOrder::new(&*self.store, staged).try_for_each(|run| {
            run?.encoded.map_or(Ok(()), |rows| sink.check_rows(&rows).context(|| unfit))
        })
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
        let label = format!("{}-{worker}", cx.name);
        Ok(Box::new(OutboxWriter {
            store: self.store.clone(),
            encode: self.encode,
            prefix: frame::staged_name("outbox", epoch.number, &cx.run_id, &label),
            body: Vec::new(),
            first: None,
            handles: Vec::new(),
        }))
    }

    fn publish(&self, cx: &SinkContext, epoch: Epoch, staged: &[String]) -> Result<()> {
        let (sink, marker) = &mut *self.sink.lock();
        let mut published = *marker >= Some(epoch.number);
        if !published && cx.committed == Some(epoch.number) {
            let is_waiting = Self::waiting(&*self.store)?;
            published = !staged.iter().all(|handle| is_waiting(handle));
        }
        if !published {
            let mut runs = InOrder::new(&*self.store, staged).inspect(|_| activity::progress());
            sink.publish(cx, epoch, &mut runs)?;
        }
        staged.iter().try_for_each(|path| self.store.delete(Handle::of(path).path))
    }

    fn clean(&self, cx: &SinkContext, _: u64) -> Result<()> {
        self.sink.lock().0.settle(cx)
    }
}

struct OutboxWriter {
    store: Arc<dyn Store>,
    encode: Encode,
    prefix: String,
    body: Vec<u8>,
    /// Where the earliest row in `body` stands.
    first: Option<Position>,
    handles: Vec<String>,
}

impl OutboxWriter {
    fn add(&mut self, piece: &[u8]) -> Result<()> {
        self.first = self.first.into_iter().chain(split_piece(piece)?.0.first().copied()).min();
        put_bytes(&mut self.body, piece);
        if self.body.len() >= FILE_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        if !self.body.is_empty() {
            let path = format!("{}-{}", self.prefix, self.handles.len());
            frame::put(&*self.store, &path, &[&self.body])?;
            self.handles.push(Handle { path: &path, first: self.first.take() }.to_string());
            self.body.clear();
        }
        Ok(())
    }
}

impl AnyWriter for OutboxWriter {
    fn write(&mut self, chunk: Chunk, batch: u64) -> Result<Vec<Rejected>> {
        let mut piece = Vec::new();
        (self.encode)(&chunk, batch, &mut piece)?;
        self.add(&piece).map(|()| Vec::new())
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<String>> {
        self.flush().map(|()| self.handles)
    }
}
