//! One file of spilled entries, and what is kept in memory to find them: about two bytes an entry.

use std::cell::Cell;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use penstock_core::chunk::KeyRef;
use penstock_core::codec::Cursor;
use penstock_core::error::Result;
use penstock_core::state::{EachEntry, Entry, rank};

use super::filter::Filter;

/// A lookup reads one block, which ends with the first entry to pass this size.
const BLOCK_BYTES: usize = 4096;

/// Blocks that are read in order are read this many at a time. Each such stretch has a due time too.
const STRETCH: usize = 32;

/// Large entries that are due come back fewer at a time.
const ENOUGH_BYTES: usize = 1 << 20;

struct Block {
    /// The rank of its first entry. Entries of one rank are never in two blocks.
    rank: u64,
    offset: u64,
    /// The number of its first entry in the file.
    first: usize,
    /// None of its live entries is due before this.
    due: i64,
}

pub(super) struct SpillFile {
    file: File,
    bytes: u64,
    blocks: Vec<Block>,
    /// For each [`STRETCH`] of blocks, the least of their due times.
    stretch_dues: Vec<i64>,
    /// The least of those.
    due: i64,
    filter: Filter,
    /// A bit for each entry that has been taken.
    dead: Vec<u64>,
    entries: usize,
    /// How many of them have not been taken.
    alive: usize,
}

pub(super) struct SpillWriter {
    file: BufWriter<File>,
    bytes: u64,
    block: Vec<u8>,
    blocks: Vec<Block>,
    filter: Filter,
    entries: usize,
    last_rank: u64,
}

impl SpillWriter {
    pub fn new(folder: &Path, entries: usize) -> Result<Self> {
        std::fs::create_dir_all(folder)?;
        let file = BufWriter::with_capacity(256 << 10, tempfile::tempfile_in(folder)?);
        let (filter, (bytes, block, blocks)) = (Filter::new(entries), Default::default());
        Ok(Self { file, bytes, block, blocks, filter, entries: 0, last_rank: 0 })
    }

    pub fn push(&mut self, entry: Entry<'_>) -> Result<()> {
        let rank = rank(entry.hash());
        if self.blocks.is_empty() || self.block.len() >= BLOCK_BYTES && rank != self.last_rank {
            self.end_block()?;
            self.blocks.push(Block {
                rank,
                offset: self.bytes,
                first: self.entries,
                due: i64::MAX,
            });
        }
        let block = self.blocks.last_mut().expect("a block has been started");
        block.due = block.due.min(entry.due);
        entry.write(&mut self.block);
        self.filter.insert(rank);
        (self.entries, self.last_rank) = (self.entries + 1, rank);
        Ok(())
    }

    fn end_block(&mut self) -> Result<()> {
        self.file.write_all(&self.block)?;
        self.bytes += self.block.len() as u64;
        self.block.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<SpillFile> {
        self.end_block()?;
        let Self { file, bytes, mut blocks, filter, entries, .. } = self;
        blocks.shrink_to_fit();
        let stretch_dues: Vec<_> = blocks.chunks(STRETCH).map(earliest).collect();
        Ok(SpillFile {
            file: file.into_inner().map_err(|error| error.into_error())?,
            due: earliest(&blocks),
            dead: vec![0; entries.div_ceil(64)],
            alive: entries,
            bytes,
            blocks,
            stretch_dues,
            filter,
            entries,
        })
    }
}

fn earliest(blocks: &[Block]) -> i64 {
    blocks.iter().fold(i64::MAX, |due, block| due.min(block.due))
}

impl SpillFile {
    pub fn alive(&self) -> usize {
        self.alive
    }

    pub fn is_mostly_dead(&self) -> bool {
        self.alive < self.entries / 3
    }

    pub fn blocks(&self) -> usize {
        self.blocks.len()
    }

    pub fn next_due(&self) -> i64 {
        self.due
    }

    pub fn memory(&self) -> u64 {
        (self.filter.memory() + size_of_val(&self.blocks[..]) + size_of_val(&self.dead[..])) as u64
    }

    pub fn disk(&self) -> u64 {
        self.bytes
    }

    fn read(&self, blocks: Range<usize>, into: &mut Vec<u8>) -> Result<()> {
        let start = self.blocks[blocks.start].offset;
        let end = self.blocks.get(blocks.end).map_or(self.bytes, |block| block.offset);
        into.resize((end - start) as usize, 0);
        std::cfg_select! {
            unix => std::os::unix::fs::FileExt::read_exact_at(&self.file, into, start)?,
            _ => {
                std::io::Seek::seek(&mut &self.file, std::io::SeekFrom::Start(start))?;
                std::io::Read::read_exact(&mut &self.file, into)?;
            }
        };
        Ok(())
    }

    fn is_alive(&self, entry: usize) -> bool {
        self.dead[entry / 64] >> (entry % 64) & 1 == 0
    }

    /// Takes the live entries of a block that are `wanted`.
    fn take_from(
        &mut self,
        block: usize,
        bytes: &mut Vec<u8>,
        wanted: impl Fn(&Entry<'_>) -> bool,
        take: EachEntry<'_>,
    ) -> Result<()> {
        self.read(block..block + 1, bytes)?;
        let (mut input, mut number, mut due) =
            (Cursor::new(bytes), self.blocks[block].first, i64::MAX);
        while !input.rest().is_empty() {
            let entry = Entry::read(&mut input)?;
            if self.is_alive(number) && wanted(&entry) {
                self.dead[number / 64] |= 1 << (number % 64);
                self.alive -= 1;
                take(entry)?;
            } else if self.is_alive(number) {
                due = due.min(entry.due);
            }
            number += 1;
        }
        self.blocks[block].due = due;
        Ok(())
    }

    pub fn take(&mut self, keys: &[KeyRef<'_>], take: EachEntry<'_>) -> Result<()> {
        // Apart from the rest, the filter's cache misses overlap.
        let mut likely: Vec<_> =
            keys.iter().filter(|key| self.filter.may_have(rank(key.hash))).collect();
        likely.sort_unstable_by_key(|key| rank(key.hash));
        let (mut bytes, mut rest) = (Vec::new(), &likely[..]);
        // Each block is read once, for all the keys that would be in it.
        while let Some(first) = rest.first() {
            let after = self.blocks.partition_point(|block| block.rank <= rank(first.hash));
            let end = self.blocks.get(after).map(|next| next.rank);
            let count = rest.partition_point(|key| end.is_none_or(|end| rank(key.hash) < end));
            let own;
            (own, rest) = rest.split_at(count);
            if let Some(block) = after.checked_sub(1) {
                let wanted = |entry: &Entry<'_>| own.iter().any(|key| key.is(entry.key));
                self.take_from(block, &mut bytes, wanted, take)?;
            }
        }
        Ok(())
    }

    /// Takes entries that are due by `through`, until it has taken `enough` or [`ENOUGH_BYTES`].
    pub fn take_due(&mut self, through: i64, enough: usize, take: EachEntry<'_>) -> Result<()> {
        let (before, mut bytes, taken_bytes) = (self.alive, Vec::new(), Cell::new(0));
        let take = &mut |entry: Entry<'_>| {
            taken_bytes.update(|taken| taken + entry.value.map_or(0, <[u8]>::len));
            take(entry)
        };
        for stretch in 0..self.stretch_dues.len() {
            if self.stretch_dues[stretch] > through {
                continue;
            }
            let blocks = self.stretch(stretch * STRETCH);
            for block in blocks.clone() {
                if self.blocks[block].due <= through {
                    self.take_from(block, &mut bytes, |entry| entry.due <= through, take)?;
                }
            }
            self.stretch_dues[stretch] = earliest(&self.blocks[blocks]);
            if before - self.alive >= enough || taken_bytes.get() >= ENOUGH_BYTES {
                break;
            }
        }
        self.due = self.stretch_dues.iter().copied().min().unwrap_or(i64::MAX);
        Ok(())
    }

    fn stretch(&self, first: usize) -> Range<usize> {
        first..self.blocks.len().min(first + STRETCH)
    }

    /// Shows the live entries of the blocks from `first` on, until it has shown `enough`. Gives the
    /// number of blocks.
    pub fn scan(&self, first: usize, enough: usize, show: EachEntry<'_>) -> Result<usize> {
        let (mut next, mut bytes, mut shown) = (first, Vec::new(), 0);
        while next < self.blocks.len() && shown < enough {
            let (blocks, mut number) = (self.stretch(next), self.blocks[next].first);
            next = blocks.end;
            self.read(blocks, &mut bytes)?;
            let mut input = Cursor::new(&bytes);
            while !input.rest().is_empty() {
                let entry = Entry::read(&mut input)?;
                if self.is_alive(number) {
                    show(entry)?;
                    shown += 1;
                }
                number += 1;
            }
        }
        Ok(next - first)
    }
}

/// The live entries of a file, in order.
pub(super) struct LiveEntries<'a> {
    spilled: &'a SpillFile,
    next_block: usize,
    /// Some entries, and the rank and place of each that is left, the next one last.
    bytes: Vec<u8>,
    left: Vec<(u64, usize)>,
}

impl<'a> LiveEntries<'a> {
    pub fn new(spilled: &'a SpillFile) -> Result<Self> {
        let mut reader = Self { spilled, next_block: 0, bytes: Vec::new(), left: Vec::new() };
        reader.refill().map(|()| reader)
    }

    fn refill(&mut self) -> Result<()> {
        self.bytes.clear();
        self.next_block += self.spilled.scan(self.next_block, 1, &mut |entry| {
            self.left.push((rank(entry.hash()), self.bytes.len()));
            entry.write(&mut self.bytes);
            Ok(())
        })?;
        self.left.reverse();
        Ok(())
    }

    /// The rank of the next entry.
    pub fn rank(&self) -> Option<u64> {
        self.left.last().map(|(rank, _)| *rank)
    }

    pub fn pop(&mut self, take: EachEntry<'_>) -> Result<()> {
        if let Some((_, at)) = self.left.pop() {
            take(Entry::read(&mut Cursor::new(&self.bytes[at..]))?)?;
        }
        if self.left.is_empty() { self.refill() } else { Ok(()) }
    }
}
