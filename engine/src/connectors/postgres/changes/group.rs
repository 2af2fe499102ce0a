//! What the planners of one database's tables share: a slot, a follower, and the cutting of batches.
//!
//! The engine asks each planner in turn. The first to be asked cuts a *round* for all of them, so that
//! their batches end at the same position.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use penstock_core::connector::SourceContext;
use penstock_core::error::{Result, refused};
use penstock_core::time::secs;
use serde::{Deserialize, Serialize};

use super::feed::Feed;
use super::follower::Follower;
use super::pgoutput::Lsn;
use super::queue::{Part, Piece, Queue, bytes_of};
use super::slot;
use super::socket::READ_TIMEOUT;
use super::table::{Copied, START_ANEW, Wanted};
use crate::connectors::postgres::connection::stopped;
use crate::connectors::postgres::server::Server;

const PIECE_BYTES: u64 = 512 << 10;

/// How much of a long transaction or a copy is planned at a time.
const ROUND_BYTES: u64 = 6 << 20;

/// While only other tables change, a batch without rows moves the slot on this often.
const QUIET_INTERVAL: Duration = secs(5);

/// A table's offset.
#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    /// It is saved before the slot is made, so that no crash leaves a slot that nothing knows.
    pub slot: String,
    pub lsn: Option<Lsn>,
    pub copied: Option<Copied>,
}

pub(super) struct Member {
    wanted: Wanted,
    copied: Option<Copied>,
    /// Its edits of the last round, until its planner takes them.
    pub parts: Vec<Part>,
}

pub(super) struct Group {
    server: Server,
    slot: String,
    /// Whether `slot` and `lsn` come from the checkpoint.
    is_resumed: bool,
    /// Where the last batch that is finished ends.
    lsn: Option<Lsn>,
    pub members: Vec<Member>,
    pub queue: Arc<Queue>,
    follower: Option<Follower>,
    pub round: u64,
    /// Whether the last round is a batch, or a part of one.
    pub has_batch: bool,
    /// Whether the last piece ended within a transaction or a copy.
    is_inside: bool,
    pub is_unfinished: bool,
    /// Whether the follower was behind the server when the last round was cut.
    pub is_behind: bool,
    /// When the last batch was cut, and where it ended.
    last_batch: (Instant, Option<Lsn>),
    /// The newest request to catch up, and the newest that has been met.
    asked: u64,
    answered: u64,
    /// No input after the newest request is wanted.
    is_frozen: bool,
}

impl Group {
    pub fn new(server: Server, cx: &SourceContext) -> Self {
        Self {
            server,
            slot: slot::new_name(),
            is_resumed: false,
            lsn: None,
            members: Vec::new(),
            queue: Arc::new(Queue::new(
                cx.waker().clone(),
                PIECE_BYTES.min(cx.max_batch_bytes()).max(1),
            )),
            follower: None,
            round: 0,
            has_batch: false,
            is_inside: false,
            is_unfinished: false,
            is_behind: true,
            last_batch: (Instant::now(), None),
            asked: 0,
            answered: 0,
            is_frozen: false,
        }
    }

    /// Adds a table, and gives its index.
    pub fn join(&mut self, server: &Server, wanted: Wanted, saved: Option<Saved>) -> Result<usize> {
        let [first, own] =
            [&self.server, server].map(|it| it.config.get_user().unwrap_or_default());
        if first != own {
            return Err(refused(format!(
                "it follows {} as `{own}`, and another table of that database as `{first}`. They share one \
                 connection, which keeps transactions whole: follow them all as one user",
                wanted.name
            )));
        }
        let mut copied = None;
        if let Some(saved) = saved {
            if self.is_resumed && (&saved.slot, saved.lsn) != (&self.slot, self.lsn) {
                return Err(refused(format!(
                    "the checkpoint has followed these tables in two databases, and they are now in one. {START_ANEW}"
                )));
            }
            (self.slot, self.lsn, copied, self.is_resumed) =
                (saved.slot, saved.lsn, saved.copied, true);
            self.last_batch.1 = self.lsn;
        }
        self.members.push(Member { wanted, copied, parts: Vec::new() });
        Ok(self.members.len() - 1)
    }

    pub fn saved(&self, member: usize) -> Saved {
        Saved {
            slot: self.slot.clone(),
            lsn: self.lsn,
            copied: self.members[member].copied.clone(),
        }
    }

    /// Lets the slot be confirmed up to `lsn`. The first commit of a run has the slot's name, so only
    /// then does the follower start.
    pub fn committed(&mut self, lsn: Option<Lsn>) -> Result<()> {
        self.queue.committed.fetch_max(lsn.unwrap_or_default().0, Relaxed);
        if self.follower.is_none() {
            self.follower = Some(Follower::start(Feed {
                server: self.server.clone(),
                slot: self.slot.clone(),
                queue: self.queue.clone(),
                wanted: self.members.iter().map(|member| member.wanted.clone()).collect(),
                copied: self.members.iter().map(|member| member.copied.clone()).collect(),
                parts: self.members.iter().map(|_| Part::default()).collect(),
                position: self.lsn,
                open: None,
                needs_copy: false,
                answered: 0,
            })?);
        }
        Ok(())
    }

    pub fn catch_up(&mut self) {
        self.asked += u64::from(!self.is_frozen);
    }

    pub fn freeze(&mut self) {
        self.catch_up();
        self.is_frozen = true;
    }

    /// Whether all the input that is wanted has been planned.
    pub fn has_ended(&self) -> bool {
        self.is_frozen && self.answered == self.asked
    }

    /// How many bytes of the server's log lie after the last batch.
    pub fn lag(&self) -> Option<u64> {
        self.lsn.map(|lsn| self.queue.end_of_log.load(Relaxed).saturating_sub(lsn.0))
    }

    /// Takes the next round from the queue. It waits for one only while a request to catch up is open.
    pub fn cut(&mut self, cx: &SourceContext) -> Result<()> {
        self.queue.request.store(self.asked, Relaxed);
        // It is asked first, since the follower queues what it has read before it says that it has caught up.
        self.is_behind = !self.queue.has_caught_up.load(SeqCst);
        let (is_continued, mut bytes) = (self.is_unfinished, 0);
        (self.round, self.has_batch) = (self.round + 1, is_continued);
        while !self.has_ended() {
            cx.set_outage(self.queue.trouble().outage);
            let must_wait = !self.has_batch && self.answered < self.asked;
            if (must_wait || is_continued) && cx.is_stopping() {
                return Err(stopped());
            }
            let wait =
                if must_wait || is_continued && bytes == 0 { READ_TIMEOUT } else { Duration::ZERO };
            // What could be committed now does not wait for a long transaction after it.
            let is_wanted = |piece: &Piece| piece.end.is_some() || self.is_inside || bytes == 0;
            let piece = match self.queue.pop(wait, is_wanted) {
                Ok(Some(piece)) => piece,
                Ok(None) if must_wait => continue,
                Ok(None) => break,
                // The error comes again with the next round.
                Err(_) if bytes > 0 => break,
                Err(error) => return Err(error),
            };
            bytes += bytes_of(&piece.parts);
            self.take(piece);
            let limit =
                if self.is_inside || is_continued { ROUND_BYTES } else { cx.max_batch_bytes() };
            if bytes >= limit.max(1) || is_continued && !self.is_inside {
                break;
            }
        }
        let has_moved = self.lsn != self.last_batch.1;
        self.has_batch |= has_moved && self.last_batch.0.elapsed() >= QUIET_INTERVAL;
        if self.has_batch {
            self.last_batch = (Instant::now(), self.lsn);
        }
        // One batch of all the input comes in parts too, so that it need not fit in memory.
        self.is_unfinished = self.is_inside || cx.is_one_batch() && !self.has_ended();
        Ok(())
    }

    fn take(&mut self, Piece { parts, end }: Piece) {
        self.is_inside = end.is_none();
        for (member, part) in self.members.iter_mut().zip(parts).filter(|(_, part)| part.bytes > 0)
        {
            member.parts.push(part);
            self.has_batch = true;
        }
        let Some(end) = end else { return };
        self.lsn = Some(end.lsn);
        self.answered = end.answers.unwrap_or(self.answered);
        self.has_batch |= end.copied.is_some() || end.answers.is_some();
        for (member, copied) in self.members.iter_mut().zip(end.copied.into_iter().flatten()) {
            member.copied = copied;
        }
    }
}
