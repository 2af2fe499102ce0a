//! Keeps a table from being empty because its path is wrong or its files are away.

use std::time::Instant;

use penstock_core::connector::Purpose;
use penstock_core::error::{Error, ErrorKind, Result};

use super::super::fs::cannot;
use super::readiness::SHORT_WAIT;
use super::{Folder, RETRY_AFTER};

/// Refuses a table that has no file. Only a folder that is collected may be empty.
pub(super) fn check_has_files(folder: &Folder) -> Result<()> {
    let started = Instant::now();
    let waits = match folder.cx.purpose() {
        Purpose::Lookup => true,
        Purpose::Table if folder.listing.is_selective => false,
        _ => return Ok(()),
    };
    while folder.listing.names()?.is_empty() {
        // A file that is replaced by deleting and writing is away for a moment.
        if !waits || started.elapsed() >= SHORT_WAIT {
            return Err(no_files(folder));
        }
        std::thread::sleep(RETRY_AFTER * 10);
    }
    Ok(())
}

pub(super) fn no_files(folder: &Folder) -> Error {
    let message = match folder.listing.is_selective {
        true => "no file matches, so the table would be empty",
        false => "the folder has no file, so the table would be empty (see also `recursive`)",
    };
    Error::new(ErrorKind::Io, message).context(cannot("read", &folder.files.pattern()))
}
