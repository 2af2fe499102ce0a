//! Plans the reading of files that grow. The ledger says how far each has been read, and
//! `rotation` finds where each of them is now.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use penstock_core::connector::{Batch, Ledger, Offset, Planner, Split};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::time::{Timestamp, mins};
use serde::{Deserialize, Serialize};

use super::super::folder::{
    Folder, MAX_LOOKS, PARTITION, RETRY_AFTER, pause_after, split_of_range,
};
use super::super::holds;
use super::log::{HEAD_BYTES, Log};
use super::nearby::Listed;
use super::rotation::Scan;
use crate::connectors::files::input::{Compression, Piece, hash_ends};
use crate::connectors::files::names::natural;
use crate::format::Layout;
use crate::storage::cannot;
use crate::terminal::warn_of_loss;

/// A pause between scans that is longer than this must be needed to spare the processor.
const PROMPT: Duration = Duration::from_millis(500);

/// The source's offset.
#[derive(Default, Serialize, Deserialize)]
struct BytesRead {
    /// How many files have been begun. Each has its number for its key in the ledger.
    files: u64,
    bytes: u64,
}

/// A file that has more than what has been read of it.
struct Growth {
    /// Its log's key, unless it has a rotated name and nothing of it has been read.
    key: Option<u64>,
    file: Listed,
    stage: Stage,
    /// How far its unread rows let the watermark go, once that has been found.
    hold: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Growing,
    /// It is rotated and still, so no line break is to be expected after its last line.
    Finished,
    Compressed,
}

pub(in super::super) struct TailPlanner {
    folder: Folder,
    read: BytesRead,
    /// A copy of the ledger, from the first scan on.
    logs: Option<BTreeMap<u64, Log>>,
    /// What the last scan found and has not been planned yet.
    grown: VecDeque<Growth>,
    /// The bytes of unfinished lines, and the first file that has one.
    held_bytes: u64,
    held_in: Option<String>,
    /// Files have moved since the last scan, which therefore does not tell what is unread.
    is_stale: bool,
    /// The compressed files that have been reported, by id.
    skipped: HashSet<u64>,
    /// A later run must not have to work out a rotation again, since the files may have moved on.
    needs_commit: bool,
    /// The run is ending, and reads only what was there when it began to.
    frozen: bool,
    scan_took: Duration,
}

impl TailPlanner {
    pub fn new(folder: Folder) -> Result<Self> {
        Ok(Self {
            read: folder.cx.start()?.unwrap_or_default(),
            folder,
            logs: None,
            grown: VecDeque::new(),
            held_bytes: 0,
            held_in: None,
            is_stale: false,
            skipped: HashSet::new(),
            needs_commit: false,
            frozen: false,
            scan_took: Duration::ZERO,
        })
    }

    /// Finds what has grown, unless a rotation under way spoils the view.
    fn scan(&mut self, ledger: &mut Ledger) -> Result<()> {
        let (start, now) = (Instant::now(), self.folder.cx.now());
        let before = match &mut self.logs {
            Some(logs) => logs,
            none => none.insert(load(ledger)?),
        };
        let Some(Scan { mut logs, found, compressed, mut new }) = Scan::take(&self.folder, before)?
        else {
            self.is_stale = true;
            return Ok(());
        };
        for (key, was) in &*before {
            match logs.get(key) {
                None => ledger.remove(&key.to_string()),
                Some(log) if !log.is_recorded_as(was) => ledger.insert(&key.to_string(), log)?,
                Some(_) => continue,
            }
            self.needs_commit = true;
        }
        let settle_time = self.folder.options.settle_time.unwrap_or(mins(1));
        let plain = |key, file: Listed, is_rotated: bool| {
            let is_finished = is_rotated && now.since(file.stat.modified) >= settle_time;
            let stage = if is_finished { Stage::Finished } else { Stage::Growing };
            Growth { key, file, stage, hold: None }
        };
        let old = found.into_iter().filter(|(key, file)| file.stat.len > logs[key].offset);
        let mut grown: Vec<_> =
            old.map(|(key, file)| plain(Some(key), file, logs[&key].rotated)).collect();
        for (key, file) in compressed {
            grown.push(Growth { key: Some(key), file, stage: Stage::Compressed, hold: None });
        }
        grown.sort_by_key(|growth| growth.key);
        // Rotation numbers files backwards, so their names say little of their order.
        new.sort_by(|(a, _), (b, _)| {
            a.stat.modified.cmp(&b.stat.modified).then_with(|| natural(&a.name, &b.name))
        });
        for (file, last_look) in new {
            // A log may be rotated before it has a row to read, so it is recorded at once. A file
            // with a rotated name is not, since it may yet turn out to be a copy.
            let key = last_look.map(|_| self.read.files);
            if let Some(key) = key {
                let (name, id, checked) = (file.name.clone(), file.stat.id, Some(file.stat));
                let log = Log { name, id, checked, last_look, ..Log::default() };
                ledger.insert(&key.to_string(), &log)?;
                logs.insert(key, log);
                (self.read.files, self.needs_commit) = (key + 1, true);
            }
            grown.push(plain(key, file, last_look.is_none()));
        }
        grown.retain(|growth| growth.file.stat.len > 0);
        (*before, self.grown) = (logs, grown.into());
        (self.held_bytes, self.held_in, self.is_stale) = (0, None, false);
        self.scan_took = start.elapsed();
        Ok(())
    }

    fn offset_of(&self, growth: &Growth) -> u64 {
        let log = growth.key.zip(self.logs.as_ref()).and_then(|(key, logs)| logs.get(&key));
        log.map_or(0, |log| log.offset)
    }

    /// How far the logs that have more to read let the watermark go.
    fn least_hold(&mut self) -> Option<Timestamp> {
        for at in 0..self.grown.len() {
            let growth = &self.grown[at];
            let peek = || {
                let can_peek = self.folder.needs_holds() && growth.stage != Stage::Compressed;
                let file =
                    can_peek.then(|| growth.file.open(&self.folder).ok()).flatten().flatten();
                file.map_or(Timestamp::MIN, |file| {
                    holds::of_log(&self.folder, &file, self.offset_of(growth))
                })
            };
            self.grown[at].hold = Some(growth.hold.unwrap_or_else(peek));
        }
        self.grown.iter().filter_map(|growth| growth.hold).min()
    }

    /// Notes that a file is no longer as it was scanned, so that none of its bytes are taken.
    fn has_moved(&mut self) -> Result<u64> {
        self.is_stale = true;
        Ok(0)
    }

    /// Adds a split for the unread lines of a log that has been compressed, and forgets the log.
    fn take_compressed(
        &mut self,
        growth: Growth,
        ledger: &mut Ledger,
        splits: &mut Vec<Split>,
    ) -> Result<u64> {
        let (skip, stat) = (self.offset_of(&growth), growth.file.stat);
        let Some((key, file)) = growth.key.zip(growth.file.open(&self.folder)?) else {
            return self.has_moved();
        };
        splits.push(Split::new(PARTITION, &Piece { skip, ..Piece::of(&file, stat)? })?);
        ledger.remove(&key.to_string());
        self.logs.get_or_insert_default().remove(&key);
        self.skipped.insert(stat.id);
        Ok(stat.len)
    }

    /// Adds splits for about `budget` bytes of a file's finished rows, and gives how many they are.
    fn take(
        &mut self,
        growth: Growth,
        budget: u64,
        ledger: &mut Ledger,
        splits: &mut Vec<Split>,
    ) -> Result<u64> {
        if growth.stage == Stage::Compressed {
            return self.take_compressed(growth, ledger, splits);
        }
        let (from, name, stat) = (self.offset_of(&growth), &growth.file.name, growth.file.stat);
        let Layout::Text(text) = self.folder.format.layout() else {
            unreachable!("`tail` is refused for a format that is not text")
        };
        let (schema, logs) = (&self.folder.schema, self.logs.get_or_insert_default());
        let Some(file) = growth.file.open(&self.folder)? else { return self.has_moved() };
        let old = growth.key.and_then(|key| logs.get(&key));
        // In this order, the two hashes are of one file even if it is truncated between them.
        let Some(whole) = hash_ends(&file, stat.len)? else { return self.has_moved() };
        let mut head = file.read_at(0, HEAD_BYTES)?;
        if old.map(|log| log.goes_on_in(&file)).transpose()? == Some(false) {
            return self.has_moved();
        }
        let mut piece = Piece {
            path: file.place(),
            len: stat.len,
            version: old.filter(|log| log.offset > 0).map_or(whole, |log| log.version),
            range: Some((from, stat.len)),
            followed: Some(whole),
            ..Piece::default()
        };
        if Compression::of(&head).is_some() {
            if self.skipped.insert(stat.id) {
                let (path, why) = (file.path.display(), "unless it was following it");
                let message = format_args!("{path} is compressed, so `tail` leaves it out, {why}");
                warn_of_loss("a compressed log", message);
            }
            return Ok(0);
        } else if !piece.is_plain(&head) {
            let error = Error::new(ErrorKind::Data, "`tail` reads only UTF-8");
            return Err(error.context(cannot("follow", &file.path)));
        }
        let mut ranges = match text.finished_rows(&piece, schema, from, budget) {
            Err(_) if hash_ends(&file, stat.len)? != Some(whole) => return self.has_moved(),
            ranges => ranges?,
        };
        let mut end = ranges.last().map_or(from, |range| range.end);
        let is_budget_spent = end - from >= budget;
        if growth.stage == Stage::Finished && !is_budget_spent && end < stat.len {
            ranges.push(end..stat.len);
            end = stat.len;
        }
        // What has been learned counts only if the file is still the same afterwards.
        let ends = hash_ends(&file, end)?;
        if hash_ends(&file, stat.len)? != Some(whole) {
            return self.has_moved();
        } else if end == from {
            self.held_bytes += stat.len - from;
            // A header alone is no unfinished row.
            if self.held_in.is_none()
                && (file.read_at(stat.len - 1, 1)? != b"\n"
                    || !matches!(text.header_only(&piece, schema), Ok(Some(_))))
            {
                self.held_in = Some(name.clone());
            }
            return Ok(0);
        }
        (piece.len, piece.followed) = (end, ends);
        for range in ranges {
            splits.push(split_of_range(&piece, range)?);
        }
        head.truncate(end as usize);
        let mut log = Log {
            name: name.clone(),
            id: stat.id,
            version: piece.version,
            offset: end,
            ends,
            head,
            rotated: growth.stage == Stage::Finished || old.is_some_and(|log| log.rotated),
            ..Log::default()
        };
        log.last_look = old.and_then(|log| log.last_look).filter(|_| log.is_young());
        let key = growth.key.unwrap_or(self.read.files);
        ledger.insert(&key.to_string(), &log)?;
        logs.insert(key, log);
        self.read.files = self.read.files.max(key + 1);
        self.read.bytes += end - from;
        if is_budget_spent && end < stat.len {
            self.grown.push_front(Growth { key: Some(key), hold: None, ..growth });
        } else if end < stat.len {
            self.held_bytes += stat.len - end;
            self.held_in.get_or_insert(growth.file.name);
        }
        Ok(end - from)
    }
}

fn load(ledger: &Ledger) -> Result<BTreeMap<u64, Log>> {
    let mut logs = BTreeMap::new();
    for key in ledger.keys() {
        logs.extend(key.parse().ok().zip(ledger.get(key)?));
    }
    Ok(logs)
}

impl Planner for TailPlanner {
    fn plan(&mut self, ledger: &mut Ledger) -> Result<Option<Batch>> {
        let (mut splits, mut budget) = (Vec::new(), self.folder.cx.max_batch_bytes().max(1));
        for scans in 1.. {
            if self.grown.is_empty() && (!self.frozen || self.is_stale) {
                self.scan(ledger)?;
            }
            while let Some(growth) = self.grown.pop_front_if(|_| budget > 0) {
                budget = budget.saturating_sub(self.take(growth, budget, ledger, &mut splits)?);
            }
            if !self.is_stale || !splits.is_empty() || scans == MAX_LOOKS && !self.frozen {
                break;
            } else if scans == MAX_LOOKS {
                return Err(self.folder.keeps_moving());
            }
            std::thread::sleep(RETRY_AFTER);
        }
        let worthwhile = std::mem::take(&mut self.needs_commit) || !splits.is_empty();
        let hold = self.least_hold();
        Ok(worthwhile.then(|| Batch::new(splits, self.folder.backlog(hold, self.is_stale))))
    }

    fn offset(&self) -> Result<Offset> {
        Offset::new(&self.read)
    }

    fn freeze(&mut self, ledger: &mut Ledger) -> Result<()> {
        self.frozen = true;
        self.scan(ledger)
    }

    fn poll_after(&self) -> Option<Duration> {
        // A line should not wait for seconds because there are many logs, so their scans may take
        // up to a sixth of a core.
        Some(pause_after(self.scan_took).min(PROMPT.max(self.scan_took * 5)))
    }

    fn waiting_input(&self) -> Option<String> {
        let path = self.folder.path(self.held_in.as_ref()?);
        Some(format!("{} has a last row that lacks its line break", path.display()))
    }

    fn lag_unit(&self) -> Option<&'static str> {
        Some("bytes")
    }

    fn lag(&self) -> Option<u64> {
        let unread = self
            .grown
            .iter()
            .map(|growth| growth.file.stat.len.saturating_sub(self.offset_of(growth)));
        Some(self.held_bytes + unread.sum::<u64>())
    }
}
