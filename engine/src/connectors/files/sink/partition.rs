//! The folder that a row goes to, such as `origin=EWR/day=1/`.

use std::fmt::Write;

use penstock_core::error::{Error, ErrorKind, Result};

use super::super::Files;
use crate::format::cells::Cells;
use crate::storage::objects::is_url;

/// What file systems allow for one name, and well within what they allow for a path.
const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 2048;

/// What S3 allows for a key, less the longest name that a staged or held file adds to its folder.
const MAX_KEY_BYTES: usize = 1024 - 160;

/// The partition columns, with their places in a row.
pub(super) struct Partitions {
    columns: Vec<(String, usize)>,
    /// How long a row's folders may be together.
    max_bytes: usize,
}

impl Partitions {
    pub fn new(cells: &Cells, files: &Files) -> Result<Self> {
        let place = |column: &String| match cells.names().position(|name| name == column) {
            Some(place) => Ok((column.clone(), place)),
            None => {
                let known = cells.names().collect::<Vec<_>>().join(", ");
                let message = format!("cannot partition by `{column}`: the columns are {known}");
                Err(Error::new(ErrorKind::Query, message))
            }
        };
        let max_bytes = match is_url(&files.path) {
            true => MAX_KEY_BYTES.saturating_sub(files.path.as_os_str().len()),
            false => MAX_PATH_BYTES,
        };
        Ok(Self {
            columns: files.partition_by.iter().map(place).collect::<Result<_>>()?,
            max_bytes,
        })
    }

    /// Sets `folder` to that of a row, with a closing `/`. Each of its parts has a `=`, and so none is `..`.
    pub fn folder(&self, cells: &Cells, folder: &mut String) -> Result<()> {
        folder.clear();
        for (column, place) in &self.columns {
            let start = folder.len();
            escape(column, folder);
            folder.push('=');
            let value = cells.texts().nth(*place).flatten().filter(|value| !value.is_empty());
            escape(value.unwrap_or("__HIVE_DEFAULT_PARTITION__"), folder);
            // Found now, it is a bad row. Found after the commit, it would fail every restart.
            if folder.len() - start > MAX_NAME_BYTES || folder.len() > self.max_bytes {
                let message = format!("a value of `{column}` is too long for the name of a folder");
                return Err(Error::new(ErrorKind::Data, message));
            }
            folder.push('/');
        }
        Ok(())
    }
}

/// Escapes all but the plainest characters, so that no value can name another folder. Windows
/// would drop a last dot or space.
fn escape(text: &str, out: &mut String) {
    for (at, c) in text.char_indices() {
        if c.is_alphanumeric() || "-_".contains(c) || ". ".contains(c) && at + 1 < text.len() {
            out.push(c);
        } else {
            for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                write!(out, "%{byte:02X}").expect("a string takes any text");
            }
        }
    }
}
