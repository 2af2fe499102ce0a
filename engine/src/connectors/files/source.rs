//! The file source. The names of the files that it has read are in its ledger.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use penstock_core::connector::{
    Backlog, Batch, Description, Ledger, Offset, Planner, ReadContext, Reader, Source,
    SourceContext, Split,
};
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::Record;
use serde::{Deserialize, Serialize};

use super::csv_reader::CsvReader;
use super::input::{Piece, is_gzip};
use super::json_reader::JsonReader;
use super::listing::Listing;
use super::{Files, Format};
use crate::connectors::json::LineDecoder;

/// A plain JSON Lines file is cut into ranges of about this size, which workers read side by side.
const RANGE_BYTES: u64 = 1 << 20;

/// A folder is one partition.
const PARTITION: &str = "0";

impl<T: Record> Source<T> for Files {
    fn describe(&self) -> Description {
        self.description()
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        self.delimiter_byte()?;
        if self.max_files == Some(0) {
            return Err(Error::new(ErrorKind::Query, "`max_files_per_trigger` must be at least 1"));
        }
        Ok(Box::new(FilePlanner {
            listing: Listing::new(&self.path, self.glob.as_deref())?,
            files: self.clone(),
            max_bytes: cx.max_batch_bytes(),
            read: cx.start()?.unwrap_or_default(),
            unread: VecDeque::new(),
            frozen: false,
            listed: false,
            listing_took: Duration::ZERO,
        }))
    }

    fn open(&self, split: &Split, cx: &ReadContext<'_>) -> Result<Box<dyn Reader<T>>> {
        let piece = split.spec()?;
        Ok(match self.format {
            Format::Csv => Box::new(CsvReader::open(
                self,
                piece,
                self.schema.clone().unwrap_or_else(T::schema),
            )?),
            Format::Json => {
                Box::new(JsonReader::open(piece, LineDecoder::new::<T>(|field| cx.uses(field)))?)
            }
        })
    }

    fn locate(&self, split: &Split, position: u64) -> String {
        split
            .spec::<Piece>()
            .map_or_else(|error| error.to_string(), |piece| self.lines.locate(&piece, position))
    }
}

#[derive(Default, Serialize, Deserialize)]
struct FilesRead {
    files: u64,
    last: Option<String>,
}

struct FilePlanner {
    files: Files,
    listing: Listing,
    max_bytes: u64,
    read: FilesRead,
    unread: VecDeque<(String, u64)>,
    frozen: bool,
    listed: bool,
    listing_took: Duration,
}

impl FilePlanner {
    fn list(&mut self, ledger: &Ledger) -> Result<()> {
        let start = Instant::now();
        // The sizes of the files that have been read are looked at once a run.
        let first = !std::mem::replace(&mut self.listed, true);
        self.unread.clear();
        for (name, bytes) in self.listing.list(&|name| first || !ledger.contains(name))? {
            match ledger.get::<u64>(&name)? {
                None => self.unread.push_back((name, bytes)),
                Some(read) if read != bytes => tracing::warn!(
                    "{} had {read} bytes when it was read and has {bytes} now, but is not read again",
                    self.listing.root.join(name).display()
                ),
                Some(_) => {}
            }
        }
        self.listing_took = start.elapsed();
        Ok(())
    }

    fn split(&self, name: &str, bytes: u64, splits: &mut Vec<Split>) -> Result<()> {
        let path = self.listing.root.join(name);
        let gzip = is_gzip(&path)?;
        let split = |range| Split::new(PARTITION, &Piece { path: path.clone(), gzip, range });
        if gzip || self.files.format == Format::Csv {
            // Neither can be entered in the middle: a CSV cell may hold a line break.
            splits.push(if !gzip && bytes <= RANGE_BYTES {
                split(None)?.sized(bytes)
            } else {
                split(None)?
            });
        } else {
            let size = bytes.div_ceil(bytes.div_ceil(RANGE_BYTES));
            for start in (0..bytes).step_by(size as usize) {
                let end = if start + size < bytes { start + size } else { u64::MAX };
                splits.push(split(Some((start, end)))?.sized(size));
            }
        }
        Ok(())
    }
}

impl Planner for FilePlanner {
    fn plan(&mut self, ledger: &mut Ledger) -> Result<Option<Batch>> {
        if self.unread.is_empty() && !self.frozen {
            self.list(ledger)?;
        }
        let (mut splits, mut files, mut total) = (Vec::new(), 0, 0);
        while let Some((name, bytes)) =
            self.unread.pop_front_if(|(_, bytes)| match self.files.max_files {
                Some(max) => files < max,
                None => files == 0 || total + *bytes <= self.max_bytes,
            })
        {
            self.split(&name, bytes, &mut splits)?;
            ledger.insert(&name, &bytes)?;
            (files, total) = (files + 1, total + bytes);
            self.read = FilesRead { files: self.read.files + 1, last: Some(name) };
        }
        let backlog = match (self.unread.is_empty(), self.files.unordered) {
            (true, _) => Backlog::None,
            (false, true) => Backlog::Unordered,
            (false, false) => Backlog::Partitions(vec![PARTITION.to_owned()]),
        };
        Ok((files > 0).then(|| Batch::new(splits, backlog)))
    }

    fn offset(&self) -> Result<Offset> {
        Offset::new(&self.read)
    }

    fn freeze(&mut self, ledger: &mut Ledger) -> Result<()> {
        self.frozen = true;
        self.list(ledger)
    }

    /// Watching a large folder takes at most half a percent of a core, unless a listing takes over 25 ms.
    fn poll_after(&self) -> Option<Duration> {
        Some((self.listing_took * 200).clamp(Duration::from_millis(100), Duration::from_secs(5)))
    }
}
