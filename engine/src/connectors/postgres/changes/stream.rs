//! Reads the slot's changes on one connection.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use penstock_core::connector::edit::Edit;
use penstock_core::time::{Timestamp, millis, secs};
use tokio_postgres::types::Oid;

use super::feed::{Feed, OpenTransaction};
use super::pgoutput::{self, Lsn, Message, SentColumn, Transaction, malformed};
use super::queue::{Boundary, Trouble};
use super::rows::{Editor, clear};
use super::socket::READ_TIMEOUT;
use super::table::{Column, Table};
use super::tuple::Tuple;
use super::watch::CatalogWatch;
use super::wire::Wire;
use super::{login, slot};
use crate::connectors::postgres::connection::Connection;
use crate::connectors::postgres::failure::{Attempt, Failure};
use crate::connectors::postgres::name::quoted;

const REPORT_INTERVAL: Duration = millis(250);

/// How often the catalog is read. That also notices a server that is shutting down, which would wait
/// for this stream to confirm its whole log, and so for a commit that may need that very server.
const CHECK_INTERVAL: Duration = secs(2);

/// A stream that takes longer than this to get to where the log ended is behind.
const LONGEST_DELAY: Duration = secs(1);

/// The server answers each report, so a stream that is silent for this long is broken.
const LONGEST_SILENCE: Duration = secs(60);

/// Commits an empty transaction, and gives a position after all that have committed so far.
const MARK_LOG: &str = "BEGIN READ WRITE; SET LOCAL synchronous_commit = local; \
     SELECT pg_logical_emit_message(true, 'penstock', ''); COMMIT";

/// A leaf as the log has it.
struct SentLeaf {
    columns: usize,
    /// The tables that take its changes, by index.
    editors: Vec<(usize, Editor)>,
}

struct Stream<'a> {
    feed: &'a mut Feed,
    db: &'a Connection,
    tables: &'a [Table],
    /// Where a snapshot is, which `db` is in.
    until: Option<Lsn>,
    wire: Wire,
    leaves: HashMap<Oid, SentLeaf>,
    old: Tuple,
    new: Tuple,
    /// How many changes of the open transaction this connection has sent.
    changes: u64,
    /// The last that it has begun to send.
    transaction: Option<Transaction>,
    watch: CatalogWatch,
    reported_at: Instant,
    /// When the catalog was last read.
    checked_at: Instant,
    /// A request to catch up, and the position that meets it.
    request: Option<(u64, Lsn)>,
    /// Where the log ended at some time, until the stream has got there.
    goal: Option<(Lsn, Instant)>,
}

/// Reads the changes of the leaves that are current, up to `until` or else until a copy is needed.
pub(super) fn read(
    feed: &mut Feed,
    db: &Connection,
    tables: &[Table],
    until: Option<Lsn>,
) -> Attempt<()> {
    let streamed = tables.iter().zip(&feed.copied).filter(|(_, copied)| copied.is_some());
    let publications = Vec::from_iter(streamed.map(|(table, _)| table.publication())).join(",");
    let Some(from) = feed.position.filter(|_| !publications.is_empty()) else { return Ok(()) };
    let mut wire = login::open(&feed.server, &feed.queue.stopping)?;
    let started = wire.run(&format!(
        "START_REPLICATION SLOT {} LOGICAL {from} (proto_version '1', publication_names '{publications}')",
        quoted(&feed.slot)
    ));
    // A slot that is ahead would start there with no error. Nothing else can move it while it is held.
    slot::check(db, &feed.slot, Some(from))?;
    started?;
    feed.queue.set_trouble(Trouble::default());
    let goal = Some((slot::end_of_log(db)?, Instant::now()));
    let (leaves, old, new) = Default::default();
    let (reported_at, checked_at) = (Instant::now(), Instant::now());
    let mut stream = Stream {
        feed,
        db,
        tables,
        until,
        wire,
        leaves,
        old,
        new,
        changes: 0,
        transaction: None,
        watch: CatalogWatch::of(tables),
        reported_at,
        checked_at,
        request: None,
        goal,
    };
    let outcome = stream.run();
    stream.feed.queue.has_caught_up.store(false, SeqCst);
    // If the last report fails, the next connection makes it.
    let _ = stream.report();
    outcome
}

impl Stream<'_> {
    fn run(&mut self) -> Attempt<()> {
        while !self.is_done() {
            if self.wire.has_message() {
                self.take_message()?;
                continue;
            }
            self.feed.check_running()?;
            self.do_chores()?;
            if self.feed.queue.wait_for_room(READ_TIMEOUT) {
                self.wire.receive()?;
            } else {
                self.wire.heard_at = Instant::now();
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        match self.until {
            Some(_) => self.feed.position >= self.until,
            None => self.feed.needs_copy,
        }
    }

    fn report(&mut self) -> Attempt<()> {
        self.reported_at = Instant::now();
        let committed = Lsn(self.feed.queue.committed.load(Relaxed));
        self.wire.report(self.feed.position.unwrap_or_default(), committed)
    }

    fn check_goal(&mut self) {
        let Some((end_of_log, since)) = self.goal else { return };
        if self.feed.position >= Some(end_of_log) && !self.feed.needs_copy {
            self.goal = None;
            self.feed.queue.has_caught_up.store(true, SeqCst);
        } else if since.elapsed() > LONGEST_DELAY {
            self.feed.queue.has_caught_up.store(false, SeqCst);
        }
    }

    fn do_chores(&mut self) -> Attempt<()> {
        self.check_goal();
        if self.reported_at.elapsed() >= REPORT_INTERVAL {
            self.report()?;
        }
        if self.wire.heard_at.elapsed() > LONGEST_SILENCE {
            return Err(Failure::Transient(format!(
                "the server has been silent for {LONGEST_SILENCE:?}"
            )));
        }
        let request = self.feed.queue.request.load(Relaxed);
        if request > self.feed.answered && self.request.is_none() && self.until.is_none() {
            let marked = self.db.query_texts(MARK_LOG)?;
            let lsn = marked.first().and_then(|row| row.get(0)).ok_or_else(malformed)?.parse()?;
            self.request = Some((request, lsn));
            self.check_tables()?;
        } else if self.checked_at.elapsed() >= CHECK_INTERVAL {
            self.check_tables()?;
        }
        Ok(())
    }

    fn check_tables(&mut self) -> Attempt<()> {
        let end_of_log = slot::end_of_log(self.db)?;
        self.feed.queue.end_of_log.fetch_max(end_of_log.0, Relaxed);
        self.goal.get_or_insert((end_of_log, Instant::now()));
        if self.until.is_none() {
            self.feed.find_tables(self.db)?;
        }
        self.checked_at = Instant::now();
        Ok(())
    }

    /// Finds out whether the tables need a copy, for what the open transaction or an earlier one has done.
    /// A transaction is in the log a moment before others can see it, or longer if it waits for a standby.
    fn check_through_transaction(&mut self) -> Attempt<()> {
        let Transaction { id, .. } = self.transaction.ok_or_else(malformed)?;
        while self.until.is_none() && !self.watch.has_seen(id) {
            self.feed.check_running()?;
            if self.reported_at.elapsed() >= REPORT_INTERVAL {
                self.report()?;
            }
            if self.watch.look(self.db)? {
                self.check_tables()?;
            }
        }
        Ok(())
    }

    fn committed(&self) -> Option<Timestamp> {
        self.transaction.map(|transaction| transaction.time)
    }

    fn take_message(&mut self) -> Attempt<()> {
        let message = match self.wire.take()? {
            (b'd', data) => pgoutput::read(data, &mut self.old, &mut self.new)?,
            (b'c' | b'C', _) => {
                return Err(Failure::Transient("the server has ended the stream".into()));
            }
            _ => Message::Other,
        };
        match message {
            Message::Keepalive(lsn) => self.reach(lsn),
            Message::Begin(Transaction { commit, .. })
                if self.until.is_some_and(|until| commit >= until) =>
            {
                self.reach(commit)
            }
            Message::Begin(transaction @ Transaction { commit, .. }) => {
                let open = self.feed.open.get_or_insert(OpenTransaction { commit, changes: 0 });
                if open.commit != commit {
                    return Err(malformed());
                }
                (self.changes, self.transaction) = (0, Some(transaction));
            }
            Message::Commit(end) => {
                self.check_through_transaction()?;
                self.feed.open = None;
                self.reach(end);
            }
            Message::Relation(leaf, columns) => self.learn(leaf, &columns)?,
            Message::Row(..) | Message::Truncate(_) if self.was_read()? => {}
            Message::Row(leaf, change) => self.change_row(leaf, change)?,
            Message::Truncate(leaves) => {
                for leaf in leaves {
                    let editors = &self.leaves.get(&leaf).ok_or_else(malformed)?.editors;
                    let edit = Edit { committed: self.committed(), ..clear(leaf) };
                    editors
                        .iter()
                        .for_each(|(table, _)| self.feed.parts[*table].push(edit.clone()));
                }
            }
            Message::Other => {}
        }
        Ok(())
    }

    fn reach(&mut self, lsn: Lsn) {
        self.feed.reach(self.until.map_or(lsn, |until| until.min(lsn)));
        self.check_goal();
        let Feed { position, open, needs_copy, .. } = *self.feed;
        let is_met =
            |(_, lsn): &mut (u64, Lsn)| position >= Some(*lsn) && open.is_none() && !needs_copy;
        if let Some((request, _)) = self.request.take_if(is_met) {
            self.feed.answered = request;
            self.feed.end_piece(Boundary { answers: Some(request), ..Boundary::default() });
        }
    }

    /// Counts a change, and says whether an earlier connection has sent it.
    fn was_read(&mut self) -> Attempt<bool> {
        let open = self.feed.open.as_mut().ok_or_else(malformed)?;
        self.changes += 1;
        let was_read = self.changes <= open.changes;
        open.changes = open.changes.max(self.changes);
        Ok(was_read)
    }

    fn change_row(&mut self, leaf: Oid, change: pgoutput::RowChange) -> Attempt<()> {
        use pgoutput::RowChange::{Delete, Insert, Update};
        let committed = self.committed();
        let SentLeaf { columns, editors } = self.leaves.get_mut(&leaf).ok_or_else(malformed)?;
        let (has_old, has_new) = match change {
            Insert => (false, true),
            Update { has_old } => (has_old, true),
            Delete => (true, false),
        };
        if has_old && self.old.len() != *columns || has_new && self.new.len() != *columns {
            return Err(malformed());
        } else if has_old && has_new {
            self.new.fill_from(&self.old);
        }
        for (table, editor) in editors {
            let part = &mut self.feed.parts[*table];
            let first = part.edits.len();
            editor.change(leaf, change, [&self.old, &self.new], part);
            part.edits[first..].iter_mut().for_each(|edit| edit.committed = committed);
        }
        self.feed.pass_on_if_full();
        Ok(())
    }

    /// Finds the tables that take a leaf's changes. If it is not as they know it, they need a copy.
    fn learn(&mut self, leaf: Oid, columns: &[SentColumn]) -> Attempt<()> {
        self.check_through_transaction()?;
        let mut editors = Vec::new();
        for (at, (table, copied)) in self.tables.iter().zip(&mut self.feed.copied).enumerate() {
            let Some(copied) = copied.as_mut().filter(|copied| table.is_current(leaf, copied))
            else {
                continue;
            };
            if let Some(editor) = editor_of(table, columns) {
                editors.push((at, editor));
            } else {
                copied.leaves.insert(leaf, None);
                self.feed.needs_copy = true;
            }
        }
        self.feed.needs_copy |= editors.is_empty();
        self.leaves.insert(leaf, SentLeaf { columns: columns.len(), editors });
        Ok(())
    }
}

/// There is none unless the log has the table's columns, and an old row whenever its key changes.
fn editor_of(table: &Table, sent: &[SentColumn]) -> Option<Editor> {
    let is_key = |sent: &SentColumn| table.key.iter().any(|key| key.declared.name == sent.name);
    let has_identity = sent.iter().all(|sent| sent.is_identity)
        || !table.key.is_empty() && sent.iter().all(|sent| sent.is_identity == is_key(sent));
    let find = |Column { declared, .. }: &Column| {
        sent.iter().position(|sent| sent.name == declared.name && sent.type_id == declared.type_id)
    };
    Editor::new(table, find).filter(|_| has_identity)
}
