//! Plans a file that is larger than a batch, a part at a time.
//!
//! Each part is committed with an entry for just what has been read. A later run thus finds a file
//! that seems to have grown, and goes on as for any such file. If it finds none, rows are lost, and
//! it fails once to say so.

use penstock_core::connector::{Ledger, Split};
use penstock_core::error::{Error, ErrorKind, Result};

use super::super::entry::Extent;
use super::super::identify::Match;
use super::super::large_file::LargeFile;
use super::super::matcher::name_in;
use super::super::parts::Cutter;
use super::super::waiting::Waiting;
use super::FilePlanner;
use crate::connectors::files::input::{Content, Piece};
use crate::format::Layout;
use crate::storage::cannot;

impl FilePlanner {
    /// About how many bytes of a file are unread, decompressed, as far as that matters to a batch
    /// that may take `most`.
    pub(super) fn unread_size(
        &mut self,
        content: &Content<'_>,
        piece: &Piece,
        found: Option<&Match>,
        most: u64,
    ) -> Result<u64> {
        let read = match found.map(|found| (found.extent, found.entry.partly)) {
            Some((Extent::All, _)) => return Ok(0),
            Some((_, Some(_))) => return Ok(u64::MAX),
            Some((Extent::Upto(read), _)) => read,
            _ => 0,
        };
        if let Layout::Binary(binary) = self.folder.format.layout() {
            let splits = binary.splits(piece)?;
            let sum = splits.and_then(|splits| splits.iter().map(|split| split.bytes).sum());
            return Ok(sum.unwrap_or(piece.len));
        } else if let Some(len) = content.len() {
            return Ok(len.saturating_sub(read));
        }
        // The files of one folder compress alike, so few need to be measured.
        let guess = self.expansion.map(|times| piece.len.saturating_mul(times));
        let len = match content.stated_len()?.or(guess.filter(|guess| *guess <= most)) {
            Some(len) => len,
            None => {
                // Whatever is wrong with the file is reported when it is read.
                let len = content.measure_up_to(most.saturating_add(read + 1)).unwrap_or(piece.len);
                self.expansion = self.expansion.max(Some(len.div_ceil(piece.len).max(1)));
                len
            }
        };
        Ok(len.saturating_sub(read))
    }

    /// The cutter for the rest of a file, if that is known to start with a row.
    pub(super) fn cutter(
        &self,
        content: &mut Content<'_>,
        piece: &Piece,
        found: Option<&Match>,
    ) -> Result<Option<Cutter>> {
        let at = match (found.map(|found| found.extent), self.folder.format.layout()) {
            (None, _) => 0,
            (Some(Extent::Cut(at)), _) => at,
            (Some(Extent::Upto(at)), Layout::Text(text))
                if content.is_utf8(piece.encoding.as_deref())?
                    && (found.is_some_and(|found| found.entry.partly.is_some())
                        || content.read_at(at.saturating_sub(1), 1)? == b"\n"
                            && text.can_read_unfinished(piece, &self.folder.schema)?) =>
            {
                at
            }
            _ => return Ok(None),
        };
        Cutter::open(&self.folder, content, piece, at)
    }

    /// The splits of the next part of the file that the last batch ended inside, if there is one.
    pub(super) fn take_next_part(&mut self, ledger: &mut Ledger) -> Result<Vec<Split>> {
        let Some(large) = self.large.take() else { return Ok(Vec::new()) };
        let key = large.name.clone();
        self.take_part(large, Some(&key), ledger)
    }

    /// Plans one part, and records it in place of the entry that has the key `from`.
    pub(super) fn take_part(
        &mut self,
        mut large: LargeFile,
        from: Option<&str>,
        ledger: &mut Ledger,
    ) -> Result<Vec<Split>> {
        let (part, mut entry) = large.next_part(&self.folder)?;
        entry.number = self.advance(&large.name, &part.splits, part.bytes);
        let finished = large.finished.as_ref().filter(|_| part.is_last);
        self.record(&large.name, &entry, from, finished, ledger)?;
        self.open.push_back((entry.number, large.cutter.file.clone()));
        self.large = (!part.is_last).then_some(large);
        Ok(part.splits)
    }

    /// Gives up a file that has been read in part, once no listed file is left that may be it.
    pub(super) fn look_for_loss(&mut self, ledger: &mut Ledger) -> Result<()> {
        let may_turn_up = !self.is_exhausted()
            || self.is_listing_stale
            || self.waiting.values().any(Waiting::is_all_unread);
        match self.matcher.missing_part().filter(|_| !may_turn_up && self.loss.is_none()) {
            Some(key) => self.give_up(&key, "went away", "go on without them", ledger),
            None => Ok(()),
        }
    }

    /// Has the run fail after its next commit, which notes that it did. `event` is what became of
    /// the file, and `sequel` what the next run does.
    pub(super) fn give_up(
        &mut self,
        key: &str,
        event: &str,
        sequel: &str,
        ledger: &mut Ledger,
    ) -> Result<()> {
        self.matcher.give_up(key, ledger)?;
        let message = format!(
            "it {event} when only its first rows had been read. Put it back to have the others \
             read, or start the query again to {sequel}"
        );
        let error = Error::new(ErrorKind::Io, message);
        self.read.files += 1;
        let path = self.folder.path(name_in(key));
        self.loss = Some((self.read.files, error.context(cannot("read", &path))));
        Ok(())
    }
}
