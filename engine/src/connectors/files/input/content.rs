//! What a file holds once it is decompressed, and a fingerprint by which that is known again.
//!
//! A fingerprint by samples costs a bounded amount of reading, so that a backlog is not read twice.

use std::io::{self, Read};

use penstock_core::error::Result;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::compression::{Compression, Input, MAGIC_BYTES};
use super::encoding::{self, encoding_named};
use super::followed::END_BYTES;
use crate::format::messages::cannot_read;
use crate::format::zstd;
use crate::storage::Handle;

/// So much is hashed whole. Of more, this many evenly spread blocks are.
const SAMPLED_BYTES: u64 = 64 << 10;
const SAMPLES: u64 = 16;

/// No more than this of a compressed file is unpacked into memory.
const UNPACKED_BYTES: u64 = 16 << 20;

pub(in super::super) struct Content<'a> {
    pub file: &'a Handle,
    /// How much of the file counts. What has been added since is left alone.
    stored_len: u64,
    /// The first bytes as they are stored.
    pub magic: Vec<u8>,
    pub compression: Option<Compression>,
    unpacked: Option<Vec<u8>>,
    /// A decoder and how far it has come, so that reads in rising order cost one pass.
    decoder: Option<(Input, u64)>,
}

impl<'a> Content<'a> {
    pub fn new(file: &'a Handle, stored_len: u64) -> Result<Self> {
        let magic = file.read_at(0, MAGIC_BYTES.min(stored_len))?;
        let compression = Compression::of(&magic);
        Ok(Self { file, stored_len, magic, compression, unpacked: None, decoder: None })
    }

    fn stream(&self) -> Input {
        let stored = self.file.stream(0, self.stored_len);
        match self.compression {
            Some(compression) => compression.decoder(stored),
            None => stored,
        }
    }

    fn count(&self, mut input: impl Read) -> Result<u64> {
        io::copy(&mut input, &mut io::sink()).map_err(|error| cannot_read(&self.file.path, error))
    }

    /// Its length, where that is known without a pass over it.
    pub fn len(&self) -> Option<u64> {
        match self.compression {
            Some(_) => self.unpacked.as_ref().map(|bytes| bytes.len() as u64),
            None => Some(self.stored_len),
        }
    }

    /// Its length, by a pass over it if need be. It fails on compressed data that is cut short.
    pub fn measure(&self) -> Result<u64> {
        self.len().map_or_else(|| self.count(self.stream()), Ok)
    }

    /// Its length, or `most` if that is less.
    pub fn measure_up_to(&self, most: u64) -> Result<u64> {
        self.count(self.stream().take(most))
    }

    /// Its length as compressed data states it. That is of one member or frame alone, so a length
    /// that is short for the whole is not believed.
    pub fn stated_len(&self) -> Result<Option<u64>> {
        let len = match self.compression {
            Some(Compression::Gzip) => self.gzip_trailer()?.map_or(0, |trailer| trailer.len),
            _ => zstd::first_frame_len(&self.magic),
        };
        Ok((len >= 2 * self.stored_len).then_some(len))
    }

    /// Whether it is its own text.
    pub fn is_utf8(&mut self, encoding: Option<&str>) -> Result<bool> {
        Ok(encoding::is_utf8(&self.head()?, encoding.map(encoding_named).transpose()?))
    }

    /// Decompresses it into memory, unless it is too large for that.
    pub fn unpack(&mut self) -> Result<()> {
        if self.len().is_none() && self.stored_len < UNPACKED_BYTES {
            let bytes = self.read_at(0, UNPACKED_BYTES)?;
            self.unpacked = ((bytes.len() as u64) < UNPACKED_BYTES).then_some(bytes);
        }
        Ok(())
    }

    /// Its first few bytes.
    pub fn head(&mut self) -> Result<Vec<u8>> {
        match self.compression {
            Some(_) => self.read_at(0, MAGIC_BYTES),
            None => Ok(self.magic.clone()),
        }
    }

    /// The `len` bytes at `offset`, or fewer where it ends.
    pub fn read_at(&mut self, offset: u64, len: u64) -> Result<Vec<u8>> {
        if let Some(total) = self.len() {
            let (start, end) = (offset.min(total), total.min(offset + len));
            return match &self.unpacked {
                Some(bytes) => Ok(bytes[start as usize..end as usize].to_vec()),
                None => self.file.read_at(start, end - start),
            };
        }
        let (mut decoder, reached) = match self.decoder.take() {
            Some((decoder, reached)) if reached <= offset => (decoder, reached),
            _ => (self.stream(), 0),
        };
        let skipped = self.count(decoder.by_ref().take(offset - reached))?;
        let mut bytes = Vec::new();
        let read = decoder.by_ref().take(len).read_to_end(&mut bytes);
        let read = read.map_err(|error| cannot_read(&self.file.path, error))?;
        self.decoder = Some((decoder, reached + skipped + read as u64));
        Ok(bytes)
    }

    /// How long its first `len` bytes are as UTF-8.
    pub fn len_as_text(&mut self, len: u64, encoding: Option<&str>) -> Result<u64> {
        if self.is_utf8(encoding)? {
            return Ok(len);
        }
        let (magic, named) = (self.head()?, encoding.map(encoding_named).transpose()?);
        let text = encoding::to_utf8(&magic, named, Box::new(self.stream().take(len)));
        self.count(text.map_err(|error| cannot_read(&self.file.path, error))?)
    }

    /// A fingerprint of its first `len` bytes, by all of them if it is to be `thorough`. It is
    /// `None` if there are no longer so many, or if it would say no more than a hash of their ends.
    pub fn fingerprint_to(&mut self, len: u64, thorough: bool) -> Result<Option<Fingerprint>> {
        let is_remote = self.file.is_object() && self.unpacked.is_none();
        let method = match len > SAMPLED_BYTES {
            // In a bucket, each sample would be a request.
            true if is_remote && len == self.stored_len => return Ok(None),
            true if is_remote => Method::Ends,
            true if thorough => Method::Crc,
            _ => Method::Samples,
        };
        Ok(self.hash(method, len)?.map(|hash| Fingerprint { method, len, hash }))
    }

    /// The trailer is of the last member alone, and BGZF ends with an empty one.
    fn gzip_trailer(&self) -> Result<Option<Fingerprint>> {
        let trailer = self.file.read_at(self.stored_len.saturating_sub(8), 8)?;
        let [crc, len] = trailer.as_chunks().0 else { return Ok(None) };
        let (hash, len) = (u32::from_le_bytes(*crc).into(), u32::from_le_bytes(*len).into());
        Ok((len > 0).then_some(Fingerprint { method: Method::Crc, len, hash }))
    }

    /// The best fingerprint of a compressed file that has not been unpacked.
    pub fn fingerprint_packed(&mut self) -> Result<Option<Fingerprint>> {
        if let Some(Compression::Gzip) = self.compression {
            return self.gzip_trailer();
        }
        let (method, len) = (Method::Start, SAMPLED_BYTES);
        Ok(self.hash(method, len)?.map(|hash| Fingerprint { method, len, hash }))
    }

    /// A fingerprint of the start of its first `len` bytes, which is cheap to look for in another
    /// file, and which a somewhat shorter version has too.
    pub fn fingerprint_start(&mut self, len: u64) -> Result<Option<Fingerprint>> {
        let (method, len) = (Method::Start, (len / 2).min(SAMPLED_BYTES / SAMPLES));
        Ok(self.hash(method, len)?.map(|hash| Fingerprint { method, len, hash }))
    }

    pub fn starts_with(&mut self, known: &Fingerprint) -> Result<bool> {
        Ok(self.hash(known.method, known.len)? == Some(known.hash))
    }

    fn hash(&mut self, method: Method, len: u64) -> Result<Option<u64>> {
        if self.len().is_some_and(|total| total < len) {
            return Ok(None);
        }
        let (blocks, size) = match method {
            Method::Crc => return self.crc(len),
            Method::Ends => (2, len.min(END_BYTES)),
            _ if len <= SAMPLED_BYTES => (1, len),
            _ => (SAMPLES, SAMPLED_BYTES / SAMPLES),
        };
        let mut bytes = Vec::new();
        for block in 0..blocks {
            bytes.append(&mut self.read_at((len - size) * block / (blocks - 1).max(1), size)?);
        }
        Ok((bytes.len() as u64 == blocks * size).then(|| XxHash3_64::oneshot(&bytes)))
    }

    fn crc(&self, len: u64) -> Result<Option<u64>> {
        let bytes: Box<dyn Read> = match &self.unpacked {
            Some(bytes) => Box::new(&bytes[..]),
            None => self.stream(),
        };
        let mut input = flate2::CrcReader::new(bytes.take(len));
        Ok((self.count(&mut input)? == len).then(|| input.crc().sum().into()))
    }
}

/// Which bytes a fingerprint is a hash of. Checkpoints hold these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(in super::super) enum Method {
    /// The first and the last, as for [`hash_ends`](super::hash_ends).
    Ends,
    /// All, or of many, evenly spread blocks.
    Samples,
    /// All, by the sum that gzip keeps.
    Crc,
    /// The start of content whose length is not known.
    Start,
}

/// A hash of the first `len` bytes of some content. It is saved as an array, which takes a
/// fraction of a map's memory in a ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "(Method, u64, u64)", into = "(Method, u64, u64)")]
pub(in super::super) struct Fingerprint {
    pub method: Method,
    pub len: u64,
    pub hash: u64,
}

impl Fingerprint {
    /// That of the first `len` bytes, whose ends have this `hash`.
    pub fn of_ends(len: u64, hash: u64) -> Self {
        Self { method: Method::Ends, len, hash }
    }

    /// Whether some of the bytes could change without its changing.
    pub fn has_gaps(&self) -> bool {
        match self.method {
            Method::Ends => self.len > 2 * END_BYTES,
            Method::Samples => self.len > SAMPLED_BYTES,
            Method::Crc => false,
            Method::Start => true,
        }
    }
}

impl From<(Method, u64, u64)> for Fingerprint {
    fn from((method, len, hash): (Method, u64, u64)) -> Self {
        Self { method, len, hash }
    }
}

impl From<Fingerprint> for (Method, u64, u64) {
    fn from(Fingerprint { method, len, hash }: Fingerprint) -> Self {
        (method, len, hash)
    }
}
