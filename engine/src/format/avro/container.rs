//! The frame of an Avro file: a header with the schema, and then blocks of rows. The header and each
//! block end with the file's *sync*, 16 random bytes by which a reader can find a block.

use std::io::{self, BufRead, BufReader, Read, Write};

use penstock_core::error::Result;

use super::bytes::{long_from, most_values, put_bytes, put_long};
use crate::format::input::InputFile;
use crate::format::messages::{bad_data, cannot_read};
use crate::format::zstd::Zstd;

const MAGIC: &[u8] = b"Obj\x01";
/// The most that a header may hold, or a block before or after it is decompressed.
pub(super) const MAX_BLOCK_BYTES: usize = 64 << 20;

pub(super) type Sync = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Codec {
    Null,
    Deflate,
    Snappy,
    /// It is only read.
    Zstandard,
}

const CODECS: [(&str, Codec); 4] = [
    ("null", Codec::Null),
    ("deflate", Codec::Deflate),
    ("snappy", Codec::Snappy),
    ("zstandard", Codec::Zstandard),
];

pub(super) struct Header {
    pub schema: String,
    pub codec: Codec,
    pub sync: Sync,
}

/// A block as it is stored.
pub(super) struct Block {
    pub rows: usize,
    pub stored: Vec<u8>,
}

impl Header {
    pub fn new(schema: String, codec: Codec) -> Self {
        Self { schema, codec, sync: uuid::Uuid::new_v4().into_bytes() }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let codec = CODECS.iter().find(|(_, codec)| *codec == self.codec).map_or("", |it| it.0);
        out.extend_from_slice(MAGIC);
        put_long(out, 2);
        for text in ["avro.schema", &self.schema, "avro.codec", codec] {
            put_bytes(out, text.as_bytes());
        }
        put_long(out, 0);
        out.extend(self.sync);
    }

    pub fn write_block(&self, block: &Block, out: &mut Vec<u8>) {
        put_long(out, block.rows as i64);
        put_bytes(out, &block.stored);
        out.extend(self.sync);
    }
}

impl Codec {
    pub fn compress(self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Deflate => {
                let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), <_>::default());
                encoder.write_all(bytes).and_then(|()| encoder.finish())
            }
            Self::Snappy => {
                Ok([&snap::raw::Encoder::new().compress_vec(bytes)?, &crc(bytes)[..]].concat())
            }
            _ => Ok(bytes.to_vec()),
        }
    }

    fn decompress(self, stored: Vec<u8>) -> io::Result<Vec<u8>> {
        let limited = |reader: &mut dyn Read| {
            let mut bytes = Vec::new();
            reader.take(MAX_BLOCK_BYTES as u64 + 1).read_to_end(&mut bytes)?;
            check_len(bytes.len() as i64).map(|_| bytes)
        };
        match self {
            Self::Null => Ok(stored),
            Self::Deflate => limited(&mut flate2::read::DeflateDecoder::new(&*stored)),
            Self::Zstandard => limited(&mut Zstd::new(&*stored)),
            Self::Snappy => {
                let (packed, checksum) = stored.split_at(stored.len().saturating_sub(4));
                // The decoder takes the memory first, and three bytes give at most 64.
                let len = check_len(snap::raw::decompress_len(packed)? as i64)?;
                if len > 22 * packed.len() as u64 {
                    return Err(bad_data(format_args!(
                        "it claims {len} bytes, and is too short for that"
                    )));
                }
                let bytes = snap::raw::Decoder::new().decompress_vec(packed)?;
                if crc(&bytes) == checksum { Ok(bytes) } else { Err(bad_data(WRONG_CHECKSUM)) }
            }
        }
    }
}

fn crc(bytes: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_be_bytes()
}

fn check_len(len: i64) -> io::Result<u64> {
    u64::try_from(len).ok().filter(|len| *len <= MAX_BLOCK_BYTES as u64).ok_or_else(|| {
        bad_data(format_args!(
            "it claims {len} bytes, and the limit is {} MiB",
            MAX_BLOCK_BYTES >> 20
        ))
    })
}

/// Reads a file's header and blocks, in order.
pub(super) struct Blocks {
    input: BufReader<Box<dyn Read + Send>>,
    /// Where the next thing starts in the file.
    pub at: u64,
}

impl Blocks {
    pub fn open(file: &dyn InputFile, at: u64) -> Result<Self> {
        Ok(Self { input: BufReader::new(file.bytes(at)?), at })
    }

    /// The header of a file, and a reader of its blocks.
    pub fn with_header(file: &dyn InputFile) -> Result<(Header, Self)> {
        let mut blocks = Self::open(file, 0)?;
        let header = blocks.header().map_err(|error| cannot_read(file.path(), error))?;
        Ok((header, blocks))
    }

    /// Whether the file starts as Avro does, and ends before its header or its last block does.
    pub fn is_cut(file: &dyn InputFile, tail: &[u8]) -> bool {
        match Self::open(file, 0).map(|mut blocks| blocks.header()) {
            Ok(Ok(header)) => !tail.ends_with(&header.sync),
            Ok(Err(error)) => error.to_string() == CUT_SHORT,
            Err(_) => false,
        }
    }

    /// Memory is taken only as the bytes come.
    fn take(&mut self, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.at += self.input.by_ref().take(len).read_to_end(&mut bytes)? as u64;
        if bytes.len() as u64 == len { Ok(bytes) } else { Err(bad_data(CUT_SHORT)) }
    }

    fn long(&mut self) -> io::Result<i64> {
        long_from(|| self.take(1).map(|byte| byte[0]))?
            .ok_or_else(|| bad_data("a number has over 64 bits"))
    }

    fn bytes(&mut self) -> io::Result<Vec<u8>> {
        let len = check_len(self.long()?)?;
        self.take(len)
    }

    fn header(&mut self) -> io::Result<Header> {
        let start = self.input.fill_buf()?;
        if !MAGIC.starts_with(&start[..start.len().min(MAGIC.len())]) {
            return Err(bad_data("it is not an Avro container file"));
        }
        self.take(MAGIC.len() as u64)?;
        let (mut schema, mut codec) = (None, b"null".to_vec());
        while let count = self.long()?
            && count != 0
        {
            if count < 0 {
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                match (&*self.bytes()?, self.bytes()?) {
                    (b"avro.schema", text) => schema = String::from_utf8(text).ok(),
                    (b"avro.codec", name) => codec = name,
                    _ => {}
                }
            }
        }
        let sync = self.take(16)?.try_into().expect("it has that length");
        let (_, codec) =
            *CODECS.iter().find(|(name, _)| name.as_bytes() == codec).ok_or_else(|| {
                let name = String::from_utf8_lossy(&codec);
                bad_data(format_args!(
                    "it is compressed with {name:.40}, and not with snappy, deflate or zstandard"
                ))
            })?;
        Ok(Header { schema: schema.ok_or_else(|| bad_data("it has no schema"))?, codec, sync })
    }

    /// The next block, or `None` at the end of the file.
    pub fn next(&mut self, header: &Header) -> io::Result<Option<Block>> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let rows =
            self.long()?.try_into().map_err(|_| bad_data("its number of rows is negative"))?;
        let stored = self.bytes()?;
        match self.take(16)? == header.sync {
            true => Ok(Some(Block { rows, stored })),
            false => Err(bad_data("it does not end with the file's sync marker")),
        }
    }
}

const WRONG_CHECKSUM: &str = "its checksum is wrong";
const CUT_SHORT: &str = "the file is cut short";

impl Block {
    /// The bytes of its rows.
    pub fn unpack(self, codec: Codec) -> io::Result<Vec<u8>> {
        let bytes = codec.decompress(self.stored).map_err(bad_data)?;
        match self.rows <= most_values(bytes.len()) {
            true => Ok(bytes),
            false => {
                Err(bad_data(format_args!("it claims {} rows in {} bytes", self.rows, bytes.len())))
            }
        }
    }
}
