//! Avro's container files as a file format.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use penstock_core::connector::{Read, Reader, RowBuffer};
use penstock_core::error::{Error, Result, refused};
use penstock_core::record::{Record, Schema};

use super::bytes::{Input, most_values};
use super::codec::AvroEncoder;
use super::container::{Block, Blocks, Codec, Header, MAX_BLOCK_BYTES};
use super::derive::{name_of, schema_text};
use super::resolve::Resolved;
use super::schema::AvroSchema;
use crate::format::codec::{Encoder, RowError};
use crate::format::context::FormatContext;
use crate::format::file::{FileFormat, FileWriter, ReadFiles, WriteFiles};
use crate::format::folders::FolderValue;
use crate::format::input::InputFile;
use crate::format::layout::{BinaryLayout, Ending, FileSplit, Join, Layout, RANGE_BYTES};
use crate::format::messages::{bad_data, cannot_read, warn_of_absent_columns};
use crate::format::scalar::PLAIN;
use crate::format::stored::Types;

/// A block is written once its rows take this much. It is Java's size too.
const BLOCK_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default)]
pub(in crate::format) struct AvroFiles {
    /// The name of the codec to write with.
    pub compression: Option<String>,
    pub types: Types,
}

impl FileFormat for AvroFiles {
    fn name(&self) -> &str {
        "avro"
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Binary(self)
    }
}

impl BinaryLayout for AvroFiles {
    /// Ranges of stored bytes, sized by how well the first block is compressed. A reader takes the
    /// blocks that start in its range.
    fn splits(&self, file: &dyn InputFile) -> Result<Option<Vec<FileSplit>>> {
        let (header, mut blocks) = Blocks::with_header(file)?;
        // Whatever is wrong with that block is reported when it is read.
        let expansion = blocks.next(&header).ok().flatten().and_then(|block| {
            let stored = block.stored.len().max(1);
            Some(block.unpack(header.codec).ok()?.len().div_ceil(stored) as u64)
        });
        let (size, expansion) = (file.size(), expansion.unwrap_or(1).max(1));
        let step = (RANGE_BYTES / expansion).max(blocks.at);
        let ranges = (0..size).step_by(step as usize).map(|start| start..size.min(start + step));
        let split = |range: Range<u64>| {
            FileSplit::new(range.clone(), Some((range.end - range.start) * expansion))
        };
        Ok(Some(ranges.map(split).collect()))
    }

    fn ending(&self, file: &dyn InputFile, _: &[u8], tail: &[u8]) -> Ending {
        if Blocks::is_cut(file, tail) { Ending::CutFile } else { Ending::LikelyFinished }
    }

    fn locate(&self, file: &dyn InputFile, position: u64) -> String {
        match file.range().map_or(0, |range| range.start) {
            0 => format!("row {}", position + 1),
            start => format!("row {} of the blocks that start from byte {start} on", position + 1),
        }
    }

    fn join(&self) -> Option<Join> {
        Some(join)
    }
}

fn join(files: Vec<Arc<dyn InputFile>>, out: &mut (dyn Write + Send)) -> Result<()> {
    let (mut first, mut bytes) = (None, Vec::new());
    for file in files {
        let (header, mut blocks) = Blocks::with_header(&*file)?;
        let joined = first.get_or_insert_with(|| {
            let joined = Header::new(header.schema.clone(), header.codec);
            joined.write(&mut bytes);
            joined
        });
        while let Some(block) = blocks.next(&header).map_err(|it| cannot_read(file.path(), it))? {
            joined.write_block(&block, &mut bytes);
            out.write_all(&std::mem::take(&mut bytes))?;
        }
    }
    Ok(out.write_all(&bytes)?)
}

impl<T: Record> ReadFiles<T> for AvroFiles {
    fn reader(
        &self,
        file: Arc<dyn InputFile>,
        cx: &FormatContext<'_>,
    ) -> Result<Box<dyn Reader<T>>> {
        let (header, mut blocks) = Blocks::with_header(&*file)?;
        let schema = AvroSchema::parse([&*header.schema]).map(Arc::new);
        let plan = schema.and_then(|schema| Resolved::new(schema, cx.schema()));
        let mut plan = plan.map_err(|why| cannot_read(file.path(), bad_data(why)))?;
        let range = file.range().unwrap_or(0..file.size());

        let mut absent = plan.absent_fields();
        let has_others = plan.steps[0].parts.len() + absent.len() > cx.schema().columns().len();
        plan.folders = FolderValue::all(file.path(), cx.schema(), &PLAIN);
        plan.folders.retain(|folder| absent.contains(&folder.field.name));
        absent.retain(|name| plan.folders.iter().all(|folder| folder.field.name != *name));
        if range.start == 0 && has_others && !absent.is_empty() {
            warn_of_absent_columns(file.path(), &absent);
        }

        let mut end = range.end;
        if range.start > blocks.at {
            let from = range.start - header.sync.len() as u64;
            match memchr::memmem::find(&file.read_at(from, range.end - from)?, &header.sync) {
                Some(at) => blocks = Blocks::open(&*file, range.start + at as u64)?,
                None => end = 0,
            }
        }
        let block = OpenBlock::default();
        Ok(Box::new(BlockReader { file, header, plan, blocks, end, block, position: 0 }))
    }
}

struct BlockReader {
    file: Arc<dyn InputFile>,
    header: Header,
    plan: Resolved,
    blocks: Blocks,
    /// It reads no block that starts here or later.
    end: u64,
    block: OpenBlock,
    /// How many rows it has given.
    position: u64,
}

#[derive(Default)]
struct OpenBlock {
    /// Where it starts in the file.
    start: u64,
    bytes: Vec<u8>,
    /// How many of them have been read.
    read: usize,
    rows_left: usize,
    /// How many more fields and items its rows may have between them.
    values_left: usize,
}

impl BlockReader {
    /// Says whether there was another block.
    fn open_next(&mut self) -> io::Result<bool> {
        if self.block.read < self.block.bytes.len() {
            return Err(bad_data("bytes follow its last row"));
        }
        self.block = OpenBlock { start: self.blocks.at, ..OpenBlock::default() };
        if self.blocks.at < self.end
            && let Some(block) = self.blocks.next(&self.header)?
        {
            self.block.rows_left = block.rows;
            self.block.bytes = block.unpack(self.header.codec)?;
            self.block.values_left = most_values(self.block.bytes.len());
            return Ok(true);
        }
        Ok(false)
    }

    fn read_row<T: Record>(&mut self, out: &mut RowBuffer<'_, T>) -> io::Result<()> {
        let rest = &self.block.bytes[self.block.read..];
        // Each row may also have the fields that its schema spells out.
        let limit = self.block.values_left + self.plan.writer.types.len();
        let mut input = Input::with_limit(rest, limit);
        let row = self.plan.read(&mut input);
        if row.is_err() {
            // A row that does not fit the record is a bad row. One that does not fit its own schema
            // hides where the next starts.
            input = Input::with_limit(rest, limit);
            input.skip(&self.plan.writer, self.plan.writer.root).map_err(bad_data)?;
        }
        let bytes = &rest[..rest.len() - input.rest.len()];
        match row {
            Ok(row) => {
                out.push(self.position, bytes.len(), row);
                out.keep_original(self.position, bytes);
            }
            Err(flaw) => out.reject(self.position, bytes, flaw),
        }
        self.block.values_left = input.values_left;
        self.block.read += bytes.len();
        (self.block.rows_left, self.position) = (self.block.rows_left - 1, self.position + 1);
        Ok(())
    }

    fn in_block(&self, error: io::Error) -> Error {
        let error = Error::from(error);
        let error = error.context(format_args!("the block at byte {}", self.block.start));
        cannot_read(self.file.path(), io::Error::other(error))
    }
}

impl<T: Record> Reader<T> for BlockReader {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        while !out.is_full() {
            if self.block.rows_left > 0 {
                self.read_row(out).map_err(|error| self.in_block(error))?;
            } else if !self.open_next().map_err(|error| self.in_block(error))? {
                return Ok(Read::Done);
            }
        }
        Ok(Read::More)
    }
}

impl AvroFiles {
    fn block_writer<T>(&self, rows: &Schema) -> Result<BlockWriter> {
        let codec = match self.compression.as_deref().map(str::to_lowercase).as_deref() {
            None | Some("snappy") => Codec::Snappy,
            Some("deflate") => Codec::Deflate,
            Some("none" | "uncompressed") => Codec::Null,
            Some(name) => {
                return Err(refused(format!(
                    "the `compression` of Avro cannot be {name:?}: it is `snappy`, `deflate` or `none`"
                )));
            }
        };
        // Other programs want a record, even for rows that have no fields.
        let record =
            if *rows == Schema::Any { Schema::Any } else { Schema::Struct(rows.columns()) };
        let text = schema_text(&record, name_of::<T>(), &self.types)?;
        Ok(BlockWriter {
            encoder: AvroEncoder::new(AvroSchema::parse([&*text]).map_err(refused)?, rows),
            kinship: format!("{codec:?} {text}").into_bytes(),
            header: Header::new(text, codec),
            has_begun: false,
            bytes: Vec::new(),
            rows: 0,
        })
    }
}

impl<T: Record> WriteFiles<T> for AvroFiles {
    fn check_writable(&self, cx: &FormatContext<'_>) -> Result<()> {
        self.block_writer::<T>(cx.schema()).map(drop)
    }

    fn writer(&self, cx: &FormatContext<'_>) -> Result<Box<dyn FileWriter<T>>> {
        Ok(Box::new(self.block_writer::<T>(cx.schema())?))
    }
}

struct BlockWriter {
    encoder: AvroEncoder,
    header: Header,
    /// What files must have in common to be joined.
    kinship: Vec<u8>,
    has_begun: bool,
    /// The rows of the next block, and their number.
    bytes: Vec<u8>,
    rows: usize,
}

impl<T: Record> FileWriter<T> for BlockWriter {
    fn write(&mut self, row: &T, out: &mut Vec<u8>) -> Result<(), RowError> {
        let start = self.bytes.len();
        // Half the limit leaves room for a block that grows when it is compressed.
        let fits = |bytes: &[u8]| match bytes.len() - start {
            len if len <= MAX_BLOCK_BYTES / 2 => Ok(()),
            len => Err(RowError::bad(format_args!(
                "a row of {len} bytes is over Avro's limit of 32 MiB"
            ))),
        };
        let written = self.encoder.encode(row, &mut self.bytes).and_then(|()| fits(&self.bytes));
        written.inspect_err(|_| self.bytes.truncate(start))?;
        self.rows += 1;
        if self.bytes.len().max(self.rows) >= BLOCK_BYTES {
            FileWriter::<T>::flush(self, out)?;
        }
        Ok(())
    }

    fn header(&self) -> &[u8] {
        &self.kinship
    }

    fn held_bytes(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn held_memory(&self) -> usize {
        self.bytes.capacity()
    }

    fn flush(&mut self, out: &mut Vec<u8>) -> Result<()> {
        if self.rows > 0 {
            if !std::mem::replace(&mut self.has_begun, true) {
                self.header.write(out);
            }
            let stored = self.header.codec.compress(&std::mem::take(&mut self.bytes))?;
            self.header.write_block(&Block { rows: std::mem::take(&mut self.rows), stored }, out);
        }
        Ok(())
    }
}
