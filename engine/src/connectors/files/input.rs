//! Opening a piece of a file, and naming a place in it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use parking_lot::Mutex;
use penstock_core::error::{Context, Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

/// No row may take more of a file than this, so that a file of another sort is refused in bounded memory.
pub(super) const MAX_ROW_BYTES: usize = 64 << 20;

/// What a split reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Piece {
    pub path: PathBuf,
    pub gzip: bool,
    /// The lines that start in this range of bytes. A row's position is then its offset from the
    /// start of the range, and otherwise the number of its line.
    pub range: Option<(u64, u64)>,
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

pub(super) fn is_gzip(path: &Path) -> Result<bool> {
    let mut magic = Vec::new();
    File::open(path)
        .and_then(|file| file.take(2).read_to_end(&mut magic))
        .context(|| cannot_read(path))?;
    Ok(magic == [0x1f, 0x8b])
}

impl Piece {
    /// The bytes from `offset` on, decompressed.
    pub fn open(&self, offset: u64) -> Result<Box<dyn Read + Send>> {
        let mut file = File::open(&self.path).context(|| cannot_read(&self.path))?;
        file.seek(SeekFrom::Start(offset)).context(|| cannot_read(&self.path))?;
        Ok(if self.gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) })
    }

    pub fn failed(&self, error: io::Error) -> Error {
        use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
        match error.kind() {
            InvalidData | InvalidInput | UnexpectedEof if self.gzip => {
                Error::wrap(ErrorKind::Data, error).context("its gzip data is damaged or cut short")
            }
            _ if error.get_ref().is_some_and(|inner| inner.is::<Error>()) => {
                Error::wrap(ErrorKind::Data, error)
            }
            _ => error.into(),
        }
        .context(cannot_read(&self.path))
    }
}

pub(super) fn row_too_long() -> io::Error {
    io::Error::other(Error::new(ErrorKind::Data, "a row is longer than 64 MiB"))
}

/// Turns offsets into line numbers. It goes on from recent answers, so that many bad rows in a
/// file do not each cost a pass over it.
#[derive(Debug, Default)]
pub(super) struct LineCounts(Mutex<Vec<(PathBuf, u64, u64)>>);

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
        let known = |(path, at, line): &(PathBuf, u64, u64)| {
            (*path == piece.path && *at <= offset).then_some((*at, *line))
        };
        let (from, mut line) = self.0.lock().iter().filter_map(known).max().unwrap_or((0, 1));
        let mut input = BufReader::new(piece.open(from)?.take(offset - from));
        while let bytes @ [_, ..] = input.fill_buf()? {
            line += memchr::memchr_iter(b'\n', bytes).count() as u64;
            let len = bytes.len();
            input.consume(len);
        }
        let mut recent = self.0.lock();
        recent.insert(0, (piece.path.clone(), offset, line));
        recent.truncate(64);
        Ok(line)
    }
}
