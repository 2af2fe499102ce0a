//! Reads a planned file, and fails rather than give bytes of another version of it.

use std::io::{self, Read};

use penstock_core::error::{Error, ErrorKind, Result};

use super::super::fs::{self, Handle, Stat, cannot};
use super::{Input, Piece, mark};

impl Piece {
    /// Opens the file that was planned, also if it has been renamed within its folder since.
    pub fn handle(&self) -> Result<Handle> {
        let by_name = Handle::require(&self.path);
        match &by_name {
            Ok(file) if self.path.is_pinned() || self.is_in(file)? => return by_name,
            Ok(file) if file.is_object() => return Err(self.rewritten()),
            _ => {}
        }
        let folder = fs::folder_of(&self.path);
        for entry in fs::list(folder)?.into_iter().flatten() {
            let path = folder.join(entry.name);
            // A neighbour that cannot be read is someone else's.
            if fs::stat(&path).is_ok_and(|stat| stat.is_some_and(|stat| stat.id == self.id))
                && let Some(file) = Handle::open(&path)?
                && self.is_in(&file)?
            {
                return Ok(file);
            }
        }
        by_name.and(Err(self.rewritten()))
    }

    fn is_in(&self, file: &Handle) -> Result<bool> {
        match &self.exactly {
            Some(planned) => Ok(file.stat()?.is_unchanged(planned)),
            None => Ok(mark(file, self.len)? == Some(self.version)),
        }
    }

    fn rewritten(&self) -> Error {
        let message = "it was rewritten while it was being read: start the query again";
        Error::new(ErrorKind::Io, message).context(cannot("read", &self.path))
    }

    /// The bytes as they are stored, from `offset` on.
    pub(super) fn stored(&self, offset: u64) -> Result<Input> {
        let file = self.handle()?;
        let bytes = file.stream(offset, self.len)?;
        if file.is_object() {
            return Ok(bytes);
        }
        Ok(Box::new(Guarded { piece: self.clone(), file, bytes, checked: None }))
    }
}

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
        // Without the check, a file that is emptied would just end, in the middle of a row.
        let len = self.bytes.read(into)?;
        self.check().map(|()| len).map_err(io::Error::other)
    }
}
