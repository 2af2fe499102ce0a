//! What the follower has read so far. It outlasts each connection.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::pgoutput::Lsn;
use super::queue::{Boundary, Part, Queue, bytes_of};
use super::table::{Copied, Table, Wanted};
use crate::connectors::postgres::connection::{Connection, stopped};
use crate::connectors::postgres::failure::Attempt;
use crate::connectors::postgres::server::Server;

/// A transaction whose commit has not been read.
#[derive(Clone, Copy)]
pub(super) struct OpenTransaction {
    pub commit: Lsn,
    /// How many of its changes have been read.
    pub changes: u64,
}

pub(super) struct Feed {
    pub server: Server,
    pub slot: String,
    pub queue: Arc<Queue>,
    /// These three have an item for each table. One that has never been copied is not streamed.
    pub wanted: Vec<Wanted>,
    pub copied: Vec<Option<Copied>>,
    pub parts: Vec<Part>,
    /// All transactions before this have been read. `None` until the first copy begins.
    pub position: Option<Lsn>,
    pub open: Option<OpenTransaction>,
    /// Changes may have been passed over, so no batch can end before a copy has.
    pub needs_copy: bool,
    /// The newest request to catch up that has been met.
    pub answered: u64,
}

impl Feed {
    /// The tables as the catalog has them. Notes whether they need a copy.
    pub fn find_tables(&mut self, db: &Connection) -> Attempt<Vec<Table>> {
        let mut tables = Vec::new();
        for (wanted, copied) in self.wanted.iter().zip(&self.copied) {
            let table = Table::find(db, wanted, copied.as_ref())?;
            self.needs_copy |= !copied.as_ref().is_some_and(|copied| table.is_all_current(copied));
            tables.push(table);
        }
        Ok(tables)
    }

    /// Passes the edits on if they are enough for a piece, and says whether they were.
    pub fn pass_on_if_full(&mut self) -> bool {
        let is_full = bytes_of(&self.parts) >= self.queue.piece_bytes;
        if is_full {
            self.queue.push(&mut self.parts, None);
        }
        is_full
    }

    /// Notes that all before `lsn` has been read, unless that is within a transaction.
    pub fn reach(&mut self, lsn: Lsn) {
        if self.open.is_none() && self.position < Some(lsn) {
            self.position = Some(lsn);
            if !self.needs_copy {
                self.end_piece(Boundary::default());
            }
        }
    }

    /// Passes the edits on, and lets a batch end at the present position.
    pub fn end_piece(&mut self, end: Boundary) {
        let lsn = self.position.unwrap_or_default();
        self.queue.push(&mut self.parts, Some(Boundary { lsn, ..end }));
    }

    pub fn check_running(&self) -> Attempt<()> {
        if self.queue.stopping.load(Ordering::Relaxed) { Err(stopped().into()) } else { Ok(()) }
    }
}
