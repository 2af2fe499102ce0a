//! Turns offsets into line numbers.

use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;

use parking_lot::Mutex;
use penstock_core::error::Result;

use crate::format::InputFile;

/// It goes on from recent answers, so that many bad rows in a file do not each cost a pass over it.
#[derive(Debug, Default)]
pub(in super::super) struct LineCounts(Mutex<Vec<Counted>>);

#[derive(Debug)]
struct Counted {
    path: PathBuf,
    version: u64,
    offset: u64,
    line: u64,
}

impl LineCounts {
    /// Names the row that a reader of text gave at `position`.
    pub fn locate(&self, file: &dyn InputFile, position: u64) -> String {
        let Some(range) = file.range() else { return format!("line {position}") };
        let offset = range.start + position;
        self.line_at(file, offset)
            .map_or_else(|_| format!("byte {offset}"), |line| format!("line {line}"))
    }

    fn line_at(&self, file: &dyn InputFile, offset: u64) -> Result<u64> {
        let (path, version) = (file.path().to_owned(), file.version());
        let known = |at: &Counted| {
            let same_file = at.path == path && at.version == version;
            (same_file && at.offset <= offset).then_some((at.offset, at.line))
        };
        let (from, mut line) = self.0.lock().iter().filter_map(known).max().unwrap_or((0, 1));
        let mut input = BufReader::with_capacity(64 << 10, file.text(from)?.take(offset - from));
        while let bytes @ [_, ..] = input.fill_buf()? {
            line += memchr::memchr_iter(b'\n', bytes).count() as u64;
            let len = bytes.len();
            input.consume(len);
        }
        let mut recent = self.0.lock();
        recent.insert(0, Counted { path, version, offset, line });
        recent.truncate(64);
        Ok(line)
    }
}
