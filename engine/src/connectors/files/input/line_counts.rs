//! Turns offsets into line numbers.

use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;

use parking_lot::Mutex;
use penstock_core::error::Result;
use serde::{Deserialize, Serialize};

use crate::format::InputFile;

/// It goes on from recent answers, so that many bad rows in a file do not each cost a pass over it.
#[derive(Debug, Default)]
pub(in super::super) struct LineCounts(Mutex<Vec<Counted>>);

#[derive(Debug)]
struct Counted {
    path: PathBuf,
    version: u64,
    line: Line,
}

/// An offset in a text, and the number of the line that it is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in super::super) struct Line {
    pub offset: u64,
    number: u64,
}

impl Line {
    pub const FIRST: Self = Self { offset: 0, number: 1 };

    /// Moves past the next bytes of the text.
    pub fn pass(&mut self, text: &[u8]) {
        self.offset += text.len() as u64;
        self.number += memchr::memchr_iter(b'\n', text).count() as u64;
    }
}

impl LineCounts {
    /// Names the row that a reader of text gave at `position`. A count may start at the line `known`.
    pub fn locate(&self, file: &dyn InputFile, known: Option<Line>, position: u64) -> String {
        let Some(range) = file.range() else { return format!("line {position}") };
        let offset = range.start + position;
        self.line_at(file, known.unwrap_or(Line::FIRST), offset)
            .map_or_else(|_| format!("byte {offset}"), |line| format!("line {line}"))
    }

    fn line_at(&self, file: &dyn InputFile, known: Line, offset: u64) -> Result<u64> {
        let (path, version) = (file.path().to_owned(), file.version());
        let earlier = |at: &Counted| {
            (at.path == path && at.version == version && at.line.offset <= offset)
                .then_some(at.line)
        };
        let mut line = self.0.lock().iter().filter_map(earlier).fold(known, Line::max);
        let text = file.text(line.offset)?.take(offset - line.offset);
        let mut input = BufReader::with_capacity(64 << 10, text);
        while let bytes @ [_, ..] = input.fill_buf()? {
            line.pass(bytes);
            let len = bytes.len();
            input.consume(len);
        }
        let mut recent = self.0.lock();
        recent.insert(0, Counted { path, version, line });
        recent.truncate(64);
        Ok(line.number)
    }
}
