//! Plans the reading of files that grow. The ledger says how far each has been read, and
//! `rotation` finds where each of them is now.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use penstock_core::connector::{Batch, Ledger, Offset, Planner, Split};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::time::mins;
use serde::{Deserialize, Serialize};

use super::super::fs::{self, Handle, Stat};
use super::super::input::{Compression, Piece, mark};
use super::listing::{natural, pause_after};
use super::log::{HEAD_BYTES, Log};
use super::neighbours::open_listed;
use super::rotation::{NewFile, Survey};
use super::{Folder, MAX_LOOKS, PARTITION, RETRY_AFTER, split_of_range};
use crate::format::{Layout, TextLayout};
use crate::terminal::warn_of_loss;

#[derive(Default, Serialize, Deserialize)]
struct BytesRead {
    /// How many files have been begun. Each has its number for its key in the ledger.
    files: u64,
    bytes: u64,
}

/// What a file has beyond what has been read of it.
struct Growth {
    /// Its key, unless it has a rotated name and nothing of it has been read.
    key: Option<u64>,
    name: String,
    stat: Stat,
    /// No line break is to be expected after its last line.
    finished: bool,
    /// The log has been compressed into this file.
    packed: bool,
}

pub(super) struct TailPlanner {
    folder: Folder,
    read: BytesRead,
    /// A copy of the ledger, from the first survey on.
    logs: Option<BTreeMap<u64, Log>>,
    grown: VecDeque<Growth>,
    /// The bytes of unfinished lines.
    held_bytes: u64,
    /// The first file that has an unfinished row.
    held_in: Option<String>,
    /// Files have moved since the last survey, which therefore does not tell what is unread.
    is_stale: bool,
    /// The compressed files that have been reported, by id.
    skipped: HashSet<u64>,
    /// A later run must not have to work out a rotation again, since the files may have moved on.
    needs_commit: bool,
    frozen: bool,
    survey_took: Duration,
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
            survey_took: Duration::ZERO,
        })
    }

    /// Finds what has grown, unless a rotation under way spoils the view.
    fn survey(&mut self, ledger: &mut Ledger) -> Result<()> {
        let (start, now) = (Instant::now(), self.folder.cx.now());
        let before = match &mut self.logs {
            Some(logs) => logs,
            none => none.insert(load(ledger)?),
        };
        let Some(Survey { mut logs, found, new, packed }) = Survey::take(&self.folder, before)?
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
        let old = found.into_iter().filter(|(key, stat)| stat.len > logs[key].offset);
        let old =
            old.map(|(key, stat)| (Some(key), logs[&key].name.clone(), stat, logs[&key].rotated));
        let mut grown: Vec<_> = old
            .chain(new.iter().map(|file| (None, file.name.clone(), file.stat, file.rotated)))
            .map(|(key, name, stat, rotated)| {
                let finished = rotated && now.since(stat.modified) >= settle_time;
                Growth { key, name, stat, finished, packed: false }
            })
            .chain(packed.into_iter().map(|(key, name, stat)| Growth {
                key: Some(key),
                name,
                stat,
                finished: true,
                packed: true,
            }))
            .collect();
        // Rotation numbers files backwards, so their names say little of their order.
        grown.sort_by(|a, b| {
            let order = |growth: &Growth| (growth.key.unwrap_or(u64::MAX), growth.stat.modified);
            order(a).cmp(&order(b)).then_with(|| natural(&a.name, &b.name))
        });
        // A log may be rotated before it has a row to read, so it is recorded at once. A file with
        // a rotated name is not, since it may yet turn out to be a copy.
        let new: HashMap<_, _> = new.iter().map(|file| (&*file.name, file)).collect();
        for growth in grown.iter_mut().filter(|growth| growth.key.is_none()) {
            let NewFile { name, stat, look, .. } = new[&*growth.name];
            if look.is_some() {
                let key = self.read.files;
                (growth.key, self.read.files) = (Some(key), key + 1);
                let (name, id, checked) = (name.clone(), stat.id, Some(*stat));
                let log = Log { name, id, checked, last_look: *look, ..Log::default() };
                ledger.insert(&key.to_string(), &log)?;
                logs.insert(key, log);
                self.needs_commit = true;
            }
        }
        grown.retain(|growth| growth.stat.len > 0);
        (*before, self.grown) = (logs, grown.into());
        (self.held_bytes, self.held_in, self.is_stale) = (0, None, false);
        self.survey_took = start.elapsed();
        Ok(())
    }

    fn offset_of(&self, growth: &Growth) -> u64 {
        let log = growth.key.zip(self.logs.as_ref()).and_then(|(key, logs)| logs.get(&key));
        log.map_or(0, |log| log.offset)
    }

    /// Notes that a file is no longer as it was surveyed, so that none of its bytes are taken.
    fn has_moved(&mut self) -> Result<u64> {
        self.is_stale = true;
        Ok(0)
    }

    /// Adds a split for the unread lines of a log that has been compressed, and forgets the log.
    fn take_packed(
        &mut self,
        growth: Growth,
        ledger: &mut Ledger,
        splits: &mut Vec<Split>,
    ) -> Result<u64> {
        let (skip, Growth { key, name, stat, .. }) = (self.offset_of(&growth), growth);
        let (Some(key), Some(file)) = (key, open_listed(&self.folder, &name, &stat)?) else {
            return self.has_moved();
        };
        let (len, version) = (stat.len, mark(&file, stat.len)?.unwrap_or(0));
        let piece =
            Piece { path: file.place(), len, version, id: stat.id, skip, ..Piece::default() };
        splits.push(Split::new(PARTITION, &piece)?);
        ledger.remove(&key.to_string());
        self.logs.get_or_insert_default().remove(&key);
        self.skipped.insert(stat.id);
        Ok(len)
    }

    /// Adds splits for about `budget` bytes of a file's finished rows, and gives how many they are.
    fn take(
        &mut self,
        growth: Growth,
        budget: u64,
        ledger: &mut Ledger,
        splits: &mut Vec<Split>,
    ) -> Result<u64> {
        if growth.packed {
            return self.take_packed(growth, ledger, splits);
        }
        let (from, Growth { key, ref name, stat, finished, packed }) =
            (self.offset_of(&growth), growth);
        let Layout::Text(text) = self.folder.format.layout() else {
            unreachable!("`tail` is refused for a format that is not text")
        };
        let logs = self.logs.get_or_insert_default();
        let Some(file) = open_listed(&self.folder, name, &stat)? else { return self.has_moved() };
        let old = key.and_then(|key| logs.get(&key));
        // In this order, the two marks are of one file even if it is truncated between them.
        let Some(whole) = mark(&file, stat.len)? else { return self.has_moved() };
        let head = file.read_at(0, HEAD_BYTES)?;
        if old.map(|log| log.goes_on_in(&file)).transpose()? == Some(false) {
            return self.has_moved();
        }
        let key = key.unwrap_or(self.read.files);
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
                let path = file.path.display();
                warn_of_loss(
                    "a compressed log",
                    format_args!(
                        "{path} is compressed, so `tail` leaves it out, unless it was following it"
                    ),
                );
            }
            return Ok(0);
        } else if !piece.is_plain(&head) {
            let message = format!("{}: `tail` reads only UTF-8", fs::cannot("follow", &file.path));
            return Err(Error::new(ErrorKind::Data, message));
        }
        let mut ranges = match text.finished_rows(&piece, &self.folder.schema, from, budget) {
            Err(_) if mark(&file, stat.len)? != Some(whole) => return self.has_moved(),
            ranges => ranges?,
        };
        let mut end = ranges.last().map_or(from, |range| range.end);
        let cut_short = end - from >= budget;
        if finished && !cut_short && end < stat.len {
            ranges.push(end..stat.len);
            end = stat.len;
        }
        let (reached, intact) = (mark(&file, end)?, mark(&file, stat.len)? == Some(whole));
        if !intact {
            return self.has_moved();
        } else if end == from {
            self.held_bytes += stat.len - from;
            if self.held_in.is_none() && !is_only_header(&self.folder, text, &file, &piece)? {
                self.held_in = Some(name.clone());
            }
            return Ok(0);
        }
        (piece.len, piece.followed) = (end, reached);
        for range in ranges {
            splits.push(split_of_range(&piece, range)?);
        }
        let mut log = Log {
            name: name.clone(),
            id: stat.id,
            version: piece.version,
            offset: end,
            mark: reached,
            head: head[..head.len().min(end as usize)].to_vec(),
            rotated: finished || old.is_some_and(|log| log.rotated),
            missing_since: None,
            last_look: old.and_then(|log| log.last_look),
            checked: None,
            unlike: Vec::new(),
        };
        log.last_look = log.last_look.filter(|_| log.is_young());
        ledger.insert(&key.to_string(), &log)?;
        logs.insert(key, log);
        self.read =
            BytesRead { files: self.read.files.max(key + 1), bytes: self.read.bytes + end - from };
        if cut_short && end < stat.len {
            self.grown.push_front(Growth {
                key: Some(key),
                name: name.clone(),
                stat,
                finished,
                packed,
            });
        } else if end < stat.len {
            self.held_bytes += stat.len - end;
            self.held_in.get_or_insert_with(|| name.clone());
        }
        Ok(end - from)
    }
}

fn is_only_header(
    folder: &Folder,
    text: &dyn TextLayout,
    file: &Handle,
    piece: &Piece,
) -> Result<bool> {
    Ok(file.read_at(piece.len - 1, 1)? == b"\n"
        && matches!(text.header_only(piece, &folder.schema), Ok(Some(_))))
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
        for surveys in 1.. {
            if self.grown.is_empty() && (!self.frozen || self.is_stale) {
                self.survey(ledger)?;
            }
            while let Some(growth) = self.grown.pop_front_if(|_| budget > 0) {
                budget = budget.saturating_sub(self.take(growth, budget, ledger, &mut splits)?);
            }
            if !self.is_stale || !splits.is_empty() || surveys == MAX_LOOKS && !self.frozen {
                break;
            } else if surveys == MAX_LOOKS {
                return Err(self.folder.keeps_moving());
            }
            std::thread::sleep(RETRY_AFTER);
        }
        let worthwhile = std::mem::take(&mut self.needs_commit) || !splits.is_empty();
        Ok(worthwhile.then(|| Batch::new(splits, self.folder.backlog(!self.grown.is_empty()))))
    }

    fn offset(&self) -> Result<Offset> {
        Offset::new(&self.read)
    }

    fn freeze(&mut self, ledger: &mut Ledger) -> Result<()> {
        self.frozen = true;
        self.survey(ledger)
    }

    fn poll_after(&self) -> Option<Duration> {
        Some(pause_after(self.survey_took))
    }

    fn waiting_input(&self) -> Option<String> {
        let path = self.folder.path(self.held_in.as_ref()?);
        Some(format!("{} has a last row that lacks its line break", path.display()))
    }

    fn lag(&self) -> Option<u64> {
        let unread =
            self.grown.iter().map(|growth| growth.stat.len.saturating_sub(self.offset_of(growth)));
        Some(self.held_bytes + unread.sum::<u64>())
    }
}
