//! Opening a piece of a file as UTF-8 text, and naming a place in it.

mod buffer;
mod compression;
mod content;
mod encoding;
mod followed;
mod guarded;

use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

pub(super) use buffer::{Buffer, Lines, end_of_line, has_lone_cr};
pub(super) use compression::Compression;
pub(super) use content::{Content, Fingerprint, Method};
pub(super) use encoding::{NOT_UTF8, encoding_named};
pub(super) use followed::{is_rotation_of, mark, rotation_stem};
use parking_lot::Mutex;
use penstock_core::error::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::fs::{Place, Stat, cannot};
use super::json_layout::JsonLayout;

/// No row may take more of a file than this, so that a file of another sort is refused in bounded memory.
pub(super) const MAX_ROW_BYTES: usize = 64 << 20;

/// How much of a file is looked at to tell its compression and its encoding.
pub(super) const MAGIC_BYTES: u64 = 64;

pub(super) const BOM: &[u8] = "\u{feff}".as_bytes();

pub(super) type Input = Box<dyn Read + Send>;

/// What a split reads.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Piece {
    pub path: Place,
    /// The file's length when it was planned. What has been added since is left alone.
    pub len: u64,
    /// Tells this file from others that have had its name. Unless it is followed, it is its [`mark`].
    pub version: u64,
    /// Finds the file if it is renamed before it is read.
    pub id: u64,
    /// For a file that must not change at all while it is read, how it was when it was planned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exactly: Option<Stat>,
    /// So many bytes of the text have been read before, where a range cannot say so.
    pub skip: u64,
    /// The encoding that the user has named.
    pub encoding: Option<String>,
    /// The rows that start in this range of bytes, of a file that is plain UTF-8. A row's position
    /// is then its offset from the start of the range, and otherwise the number of its line.
    pub range: Option<(u64, u64)>,
    /// For a file that may be rotated at any moment, its [`mark`] at `len`.
    pub followed: Option<u64>,
    /// How a JSON file is laid out, if the planner has looked.
    pub json: Option<JsonLayout>,
}

impl Piece {
    /// The text from `offset` on, which must be 0 unless the piece is a range.
    pub fn open(&self, offset: u64) -> Result<Input> {
        if let Some(mark) = self.followed {
            return Ok(Box::new(followed::Followed::new(self, mark, offset)?));
        }
        let raw = self.stored(offset)?;
        if self.range.is_some() {
            return Ok(raw);
        }
        let named = self.encoding.as_deref().map(encoding_named).transpose()?;
        let decode = || {
            let (magic, raw) = peek(raw)?;
            let (magic, bytes) = match Compression::of(&magic) {
                Some(compression) => peek(compression.decoder(raw))?,
                None => (magic, raw),
            };
            encoding::to_utf8(&magic, named, bytes)
        };
        decode().map_err(|error| self.failed(error))
    }

    /// Whether a file that starts with `magic` is UTF-8 as it lies, and so can be entered anywhere.
    pub fn is_plain(&self, magic: &[u8]) -> bool {
        let named = self.encoding.as_deref().and_then(|name| encoding_named(name).ok());
        Compression::of(magic).is_none() && encoding::is_utf8(magic, named)
    }

    /// The first `len` bytes of the text, without a byte-order mark, and whether they are all of it.
    pub fn head(&self, len: usize) -> Result<(Vec<u8>, bool)> {
        let mut head = Vec::with_capacity(len.min(self.len as usize));
        let read = self.open(0)?.take(len as u64).read_to_end(&mut head);
        let whole = read.map_err(|error| self.failed(error))? < len;
        head.drain(..if head.starts_with(BOM) { BOM.len() } else { 0 });
        Ok((head, whole))
    }

    /// The position of a row that starts at `offset`, on `line`.
    #[inline]
    pub fn position(&self, offset: u64, line: u64) -> u64 {
        self.range.map_or(line, |(start, _)| offset - start)
    }

    /// Refuses to skip a row whose text goes on to `end`, beyond what was read of it.
    pub fn check_skipped(&self, end: u64, line: u64) -> Result<()> {
        if end <= self.skip {
            return Ok(());
        }
        Err(self.failed(bad_data(format_args!(
            "the row on line {line} was read when the file seemed complete, and the file has grown \
             since, so that row was cut short. To go on, put the rows from that line on in a file \
             of another name, below the header if there is one, and remove this file. For files \
             that are written in pieces, see `settle_time` and `tail`"
        ))))
    }

    pub fn failed(&self, error: io::Error) -> Error {
        failed(&self.path, error)
    }
}

fn failed(path: &Path, error: io::Error) -> Error {
    let error = error.downcast::<Error>().unwrap_or_else(Error::from);
    let place = cannot("read", path);
    // A bucket's errors name their place already.
    if error.to_string().starts_with(&place) { error } else { error.context(place) }
}

/// The first bytes of `input`, and all of it.
fn peek(mut input: Input) -> io::Result<(Vec<u8>, Input)> {
    let mut magic = Vec::new();
    input.by_ref().take(MAGIC_BYTES).read_to_end(&mut magic)?;
    Ok((magic.clone(), Box::new(io::Cursor::new(magic).chain(input))))
}

/// An error that [`Piece::failed`] blames on the data and not on the disk.
pub(super) fn bad_data(message: impl std::fmt::Display) -> io::Error {
    io::Error::other(Error::new(ErrorKind::Data, message))
}

pub(super) fn row_too_long() -> io::Error {
    bad_data("a row is longer than 64 MiB, or a quote or bracket is opened and never closed")
}

/// A value for a message: quoted, and cut short if it is long.
pub(super) fn shown(text: &[u8]) -> String {
    let start = String::from_utf8_lossy(&text[..text.len().min(200)]);
    format!("{start:?}{}", if text.len() > 200 { "..." } else { "" })
}

/// Turns offsets into line numbers. It goes on from recent answers, so that many bad rows in a
/// file do not each cost a pass over it.
#[derive(Debug, Default)]
pub(super) struct LineCounts(Mutex<Vec<Counted>>);

#[derive(Debug)]
struct Counted {
    path: PathBuf,
    version: u64,
    offset: u64,
    line: u64,
}

impl LineCounts {
    pub fn locate(&self, piece: &Piece, position: u64) -> String {
        let path = piece.path.display();
        match piece
            .range
            .map(|(start, _)| (start + position, self.line_at(piece, start + position)))
        {
            None => format!("{path}, line {position}"),
            Some((_, Ok(line))) => format!("{path}, line {line}"),
            Some((offset, Err(_))) => format!("{path}, byte {offset}"),
        }
    }

    fn line_at(&self, piece: &Piece, offset: u64) -> Result<u64> {
        let known = |at: &Counted| {
            let same_file = at.path == *piece.path && at.version == piece.version;
            (same_file && at.offset <= offset).then_some((at.offset, at.line))
        };
        let (from, mut line) = self.0.lock().iter().filter_map(known).max().unwrap_or((0, 1));
        let mut input = BufReader::with_capacity(64 << 10, piece.open(from)?.take(offset - from));
        while let bytes @ [_, ..] = input.fill_buf()? {
            line += memchr::memchr_iter(b'\n', bytes).count() as u64;
            let len = bytes.len();
            input.consume(len);
        }
        let mut recent = self.0.lock();
        recent.insert(
            0,
            Counted { path: piece.path.to_path_buf(), version: piece.version, offset, line },
        );
        recent.truncate(64);
        Ok(line)
    }
}
