//! Cuts a file that is too large for one batch into *parts*, one for each batch. A part ends with a row.

use std::collections::VecDeque;
use std::ops::Range;

use penstock_core::connector::Split;
use penstock_core::error::{ErrorKind, Result};
use penstock_core::time::Timestamp;

use super::super::folder::{Folder, PARTITION};
use super::entry::Extent;
use super::splits;
use crate::connectors::files::input::{Content, Fingerprint, Piece, Unpacker};
use crate::format::{FileSplit, InputFile, Layout, RANGE_BYTES, TextLayout};
use crate::storage::{Handle, side_by_side};

/// An excerpt has about so much text, and is freed once its splits have been read.
const EXCERPT_BYTES: u64 = 4 << 20;

/// It has at least so much more, for the end of its last row, and at most so much.
const SLACK_BYTES: Range<u64> = 64 << 10..64 << 20;

pub(super) struct Part {
    pub splits: Vec<Split>,
    /// About how much it has, decompressed.
    pub bytes: u64,
    pub is_last: bool,
}

pub(super) struct Cutter {
    pub file: Handle,
    piece: Piece,
    /// Where the next part starts, as for [`Extent::Cut`].
    pub at: u64,
    form: Form,
}

enum Form {
    Plain,
    /// Text that is compressed, or not UTF-8. The unpacker is opened for the first part.
    Packed(Option<Box<Unpacker>>),
    /// All the file's splits.
    Binary(Vec<FileSplit>),
}

impl Cutter {
    /// For the rest of a file from `at` on. `None` if its format has no cuts.
    pub fn open(
        folder: &Folder,
        content: &Content<'_>,
        piece: &Piece,
        at: u64,
    ) -> Result<Option<Self>> {
        let form = match folder.format.layout() {
            Layout::Binary(binary) => {
                binary.splits(piece)?.filter(|all| all.len() > 1).map(Form::Binary)
            }
            Layout::Text(_) if piece.is_plain(&content.magic) => Some(Form::Plain),
            Layout::Text(_) => Some(Form::Packed(None)),
        };
        let (file, mut piece) = (content.file.clone(), piece.clone());
        // Through the open file, all parts are of one version, whatever becomes of its name.
        let (bucket, kept_open) = (folder.listing.bucket.clone(), &folder.caches.kept_open);
        kept_open.offer(&file, piece.id);
        piece.path.connect(bucket.map(|bucket| bucket as _), kept_open, piece.id);
        Ok(form.map(|form| Self { file, piece, at, form }))
    }

    /// Where the next part starts in the file as it is stored, if that is known.
    pub fn stored_offset(&self) -> Option<u64> {
        matches!(self.form, Form::Plain).then_some(self.at)
    }

    /// The next part, of about `budget` bytes.
    pub fn next(&mut self, folder: &Folder, budget: u64) -> Result<Part> {
        let mut part = Part { splits: Vec::new(), bytes: 0, is_last: false };
        if let Form::Binary(all) = &self.form {
            // A row group is for one worker, so fewer would leave the others idle.
            while let Some(next) = all.get(self.at as usize)
                && let bytes = next.bytes.unwrap_or(self.piece.len / all.len() as u64)
                && (part.bytes + bytes <= budget || part.splits.len() < folder.cx.workers())
            {
                part.splits.push(splits::of_file_split(&self.piece, next)?);
                (part.bytes, self.at) = (part.bytes + bytes, self.at + 1);
            }
            part.is_last = self.at as usize >= all.len();
        } else if let Layout::Text(text) = folder.format.layout() {
            match self.cut_text(folder, text, budget, &mut part) {
                Ok(true) => return Ok(part),
                // A reader meets a fault of the data too, and reports it in its place.
                Err(error) if error.kind() != ErrorKind::Data => return Err(error),
                _ => {}
            }
            let content = &mut Content::new(&self.file, self.piece.len)?;
            let read = if self.at == 0 { Extent::Upto(0) } else { Extent::Cut(self.at) };
            part.splits.extend(splits::of_rest(folder, content, self.piece.clone(), read)?);
            (part.bytes, part.is_last) = (budget, true);
        }
        Ok(part)
    }

    /// Fills `part`, or gives `false` where the rest of the text cannot be cut.
    fn cut_text(
        &mut self,
        folder: &Folder,
        text: &dyn TextLayout,
        budget: u64,
        part: &mut Part,
    ) -> Result<bool> {
        let mut slack = SLACK_BYTES.start;
        while part.bytes < budget {
            let (room, mut piece) = (budget - part.bytes, self.piece.clone());
            let mut wanted = room;
            if let Some(unpacker) = self.unpacker()? {
                wanted = room.min(EXCERPT_BYTES);
                piece.excerpt = Some(unpacker.excerpt(wanted + slack)?);
                piece.excerpt_at = Some(unpacker.reached);
            }
            let has_end = piece.excerpt.as_ref().is_none_or(|excerpt| excerpt.is_last);
            let left = piece.size().saturating_sub(self.at);
            if has_end && left <= room {
                // The last range takes what the others leave.
                wanted = wanted.min(left.saturating_sub(RANGE_BYTES));
            }
            let ranges = match wanted {
                0 => (self.at > 0).then(Vec::new),
                _ => text.next_ranges(&piece, &folder.schema, self.at, wanted)?,
            };
            let Some(mut ranges) = ranges else { return Ok(false) };
            if ranges.is_empty() && has_end {
                ranges.push(self.at..u64::MAX);
                part.is_last = true;
            } else if ranges.is_empty() && slack < SLACK_BYTES.end {
                slack *= 2;
            } else if ranges.is_empty() {
                return Ok(false);
            }
            for range in ranges {
                let bytes = range.end.min(piece.size()).saturating_sub(range.start);
                part.splits.push(split_of(&piece, range, bytes)?);
                (part.bytes, self.at) = (part.bytes + bytes, self.at + bytes);
            }
            if part.is_last {
                break;
            }
        }
        Ok(true)
    }

    /// The unpacker of a file that needs one, at the start of what is left.
    fn unpacker(&mut self) -> Result<Option<&mut Unpacker>> {
        let Form::Packed(unpacker) = &mut self.form else { return Ok(None) };
        let unpacker = match unpacker {
            Some(unpacker) => unpacker,
            none => none.insert(Unpacker::open(&self.piece)?.into()),
        };
        unpacker.pass_to(self.at)?;
        Ok(Some(unpacker))
    }

    /// The fingerprint of the parts so far, if it is known where they end in the file's content.
    pub fn fingerprint(&mut self) -> Result<Option<Fingerprint>> {
        let file = self.file.clone();
        let content = &mut Content::new(&file, self.piece.len)?;
        match self.form {
            Form::Plain => content.fingerprint_to(self.at, false),
            Form::Packed(_) if content.is_utf8(self.piece.encoding.as_deref())? => {
                Ok(self.unpacker()?.map(|unpacker| unpacker.fingerprint()))
            }
            _ => Ok(None),
        }
    }

    /// For each part that is left, how far it and those after it let the watermark go.
    ///
    /// Every split is peeked at, since a file may be newest first or two logs end to end, and read
    /// in one batch it would lose no row. For a compressed file that takes a pass of its own.
    pub fn holds(&self, folder: &Folder, budget: u64) -> Result<VecDeque<Timestamp>> {
        let content = &Content::new(&self.file, self.piece.len)?;
        let (mut holds, mut is_done) = (VecDeque::new(), false);
        let Some(mut ahead) = Self::open(folder, content, &self.piece, self.at)? else {
            return Ok(holds);
        };
        while !is_done && !folder.cx.is_stopping() {
            let part = ahead.next(folder, budget)?;
            let peeks = side_by_side(&part.splits, |split| Ok(folder.cx.peek(split)))?;
            holds.push_back(peeks.into_iter().min().unwrap_or(Timestamp::MAX));
            is_done = part.is_last;
        }
        let mut least = if is_done { Timestamp::MAX } else { Timestamp::MIN };
        for hold in holds.iter_mut().rev() {
            least = least.min(*hold);
            *hold = least;
        }
        Ok(holds)
    }
}

fn split_of(piece: &Piece, Range { start, end }: Range<u64>, bytes: u64) -> Result<Split> {
    let spec = Piece { range: Some((start, end)), is_piecewise: true, ..piece.clone() };
    let split = Split::new(PARTITION, &spec)?.sized(bytes);
    Ok(spec.excerpt.into_iter().fold(split, Split::attach))
}
