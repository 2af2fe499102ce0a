//! Reads a planned file, and fails rather than give bytes of another version of it.

use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use penstock_core::connector::Split;
use penstock_core::error::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::compression::{Compression, Input, MAGIC_BYTES};
use super::encoding::{self, encoding_named};
use super::excerpt::Excerpt;
use super::followed::{Followed, find_beside, hash_ends};
use super::line_counts::Line;
use crate::format::InputFile;
use crate::format::messages::cannot_read;
use crate::storage::{Handle, Place, Stat, cannot};

/// What a split reads.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(in super::super) struct Piece {
    pub path: Place,
    /// The file's length when it was planned. What has been added since is left alone.
    pub len: u64,
    /// Tells this file from others that have had its name. Unless it is followed, it is its [`hash_ends`].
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
    /// The start and the end of the part to read. Text that has one is plain UTF-8, or has an excerpt.
    pub range: Option<(u64, u64)>,
    /// See [`InputFile::is_piecewise`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_piecewise: bool,
    /// Where its excerpt starts, if it has one. Another process of a cluster learns only this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excerpt_at: Option<Line>,
    #[serde(skip)]
    pub excerpt: Option<Arc<Excerpt>>,
    /// For a file that may be rotated at any moment, its [`hash_ends`] at `len`.
    pub followed: Option<u64>,
    /// The file, once `read_at` has opened it.
    #[serde(skip)]
    pub opened: OnceLock<Arc<Handle>>,
}

impl Piece {
    /// All of an open file, as far as it went at `stat`.
    pub fn of(file: &Handle, Stat { len, id, .. }: Stat) -> Result<Self> {
        let version = hash_ends(file, len)?.unwrap_or(0);
        Ok(Self { path: file.place(), len, version, id, ..Self::default() })
    }

    /// What a split was made of.
    pub fn of_split(split: &Split) -> Result<Self> {
        Ok(Self { excerpt: split.attachment(), ..split.spec()? })
    }

    /// All of a file on a disk, which must stay as it is now.
    pub fn of_local(path: &Path) -> Result<Self> {
        let file = Handle::require(path)?;
        let stat = file.stat()?;
        Ok(Self { exactly: Some(stat), ..Self::of(&file, stat)? })
    }

    /// Whether a file that starts with `magic` is UTF-8 as it lies, and so can be entered anywhere.
    pub fn is_plain(&self, magic: &[u8]) -> bool {
        let named = self.encoding.as_deref().and_then(|name| encoding_named(name).ok());
        Compression::of(magic).is_none() && encoding::is_utf8(magic, named)
    }

    /// Opens the file that was planned, also if it has been renamed within its folder since.
    fn handle(&self) -> Result<Handle> {
        let by_name = self.path.open();
        match &by_name {
            Ok(file) if self.path.is_pinned() || self.is_in(file)? => return by_name,
            Ok(file) if file.is_object() => return Err(self.rewritten()),
            _ => {}
        }
        let renamed = find_beside(&self.path, Some(self.id), |file| self.is_in(file))?;
        renamed.map_or_else(|| by_name.and(Err(self.rewritten())), Ok)
    }

    fn is_in(&self, file: &Handle) -> Result<bool> {
        match &self.exactly {
            Some(planned) => Ok(file.stat()?.is_unchanged(planned)),
            None => Ok(hash_ends(file, self.len)? == Some(self.version)),
        }
    }

    fn rewritten(&self) -> Error {
        let message = "it was rewritten while it was being read: start the query again";
        Error::new(ErrorKind::Io, message).context(cannot("read", &self.path))
    }
}

impl crate::sealed::Sealed for Piece {}

impl InputFile for Piece {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self) -> u64 {
        self.excerpt.as_ref().map_or(self.len, |excerpt| excerpt.end())
    }

    fn version(&self) -> u64 {
        self.version
    }

    fn range(&self) -> Option<Range<u64>> {
        self.range.map(|(start, end)| start..end)
    }

    fn is_piecewise(&self) -> bool {
        self.is_piecewise
    }

    fn already_read(&self) -> u64 {
        self.skip
    }

    fn read_at(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        let len = len.min(self.len.saturating_sub(offset));
        if let Some(file) = self.opened.get() {
            return file.read_at(offset, len);
        }
        let file = Arc::new(self.handle()?);
        self.opened.get_or_init(|| file).read_at(offset, len)
    }

    fn bytes(&self, offset: u64) -> Result<Input> {
        if let Some(ends) = self.followed {
            return Ok(Box::new(Followed::new(&self.path, offset, self.len, ends)?));
        }
        let file = self.handle()?;
        let bytes = file.stream(offset, self.len);
        if file.is_object() {
            return Ok(bytes);
        }
        Ok(Box::new(Guarded { piece: self.clone(), file, bytes, checked: None }))
    }

    fn text(&self, offset: u64) -> Result<Input> {
        if self.excerpt_at.is_some() {
            let elsewhere = || Error::new(ErrorKind::Io, "its text is in another process");
            return Ok(self.excerpt.as_ref().ok_or_else(elsewhere)?.text(offset));
        }
        let stored = self.bytes(offset)?;
        if offset > 0 || self.range.is_some() {
            return Ok(stored);
        }
        let named = self.encoding.as_deref().map(encoding_named).transpose()?;
        let decode = || {
            let (magic, stored) = peek(stored)?;
            let (magic, bytes) = match Compression::of(&magic) {
                Some(compression) => peek(compression.decoder(stored))?,
                None => (magic, stored),
            };
            encoding::to_utf8(&magic, named, bytes)
        };
        decode().map_err(|error| cannot_read(&self.path, error))
    }
}

/// The first bytes of `input`, and all of it.
fn peek(mut input: Input) -> io::Result<(Vec<u8>, Input)> {
    let mut magic = Vec::new();
    input.by_ref().take(MAGIC_BYTES).read_to_end(&mut magic)?;
    Ok((magic.clone(), Box::new(io::Cursor::new(magic).chain(input))))
}

/// Checks after each read that the file is still the planned one. Otherwise a file that is emptied
/// would just end, in the middle of a row.
struct Guarded {
    piece: Piece,
    file: Handle,
    bytes: Input,
    /// The file as it was when it last proved to be the planned one.
    checked: Option<Stat>,
}

impl Guarded {
    fn check(&mut self) -> Result<()> {
        let stat = Some(self.file.stat()?);
        if stat != self.checked && !self.piece.is_in(&self.file)? {
            return Err(self.piece.rewritten());
        }
        self.checked = stat;
        Ok(())
    }
}

impl Read for Guarded {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.bytes.read(into)?;
        self.check().map(|()| len).map_err(io::Error::other)
    }
}
