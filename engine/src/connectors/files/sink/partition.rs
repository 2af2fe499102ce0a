//! The folder that a row goes to, such as `origin=EWR/day=1/`.

use std::fmt::Write;

use penstock_core::error::{Result, refused};
use penstock_core::record::Schema;
use serde::Serialize;

use super::output::Output;
use crate::format::RowError;
use crate::format::cells::Cells;
use crate::storage::is_url;

/// What file systems allow for one name, and well within what they allow for a path.
const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 2048;

/// What S3 allows for a key, less the longest name that a staged or held file adds to its folder.
const MAX_KEY_BYTES: usize = 1024 - 160;

pub(super) struct Partitions {
    columns: Vec<String>,
    /// The place of each column in a row. An untyped row brings its columns, so the first one fills this.
    places: Vec<usize>,
    cells: Cells,
    /// How long a row's folders may be together.
    max_bytes: usize,
    folder: String,
}

impl Partitions {
    /// Refuses a column that rows of `schema` do not have.
    pub fn new(schema: &Schema, output: &Output) -> Result<Self> {
        let max_bytes = match is_url(&output.path) {
            true => MAX_KEY_BYTES.saturating_sub(output.path.as_os_str().len()),
            false => MAX_PATH_BYTES,
        };
        let columns = output.options.partition_by.clone();
        let cells = Cells::only(schema, Some(columns.clone()));
        let mut partitions =
            Self { columns, places: Vec::new(), cells, max_bytes, folder: String::new() };
        if *schema != Schema::Any {
            partitions.find_places()?;
        }
        Ok(partitions)
    }

    fn find_places(&mut self) -> Result<()> {
        let place = |column: &String| {
            self.cells.names().position(|name| name == column).ok_or_else(|| {
                let known = self.cells.names().collect::<Vec<_>>().join(", ");
                refused(format!("cannot partition by `{column}`: the columns are {known}"))
            })
        };
        self.places = self.columns.iter().map(place).collect::<Result<_>>()?;
        Ok(())
    }

    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The folder of the last row, with a closing `/`. Each of its parts has a `=`, and so none is `..`.
    #[inline]
    pub fn folder(&self) -> &str {
        &self.folder
    }

    /// Finds the folder of the next row.
    #[inline]
    pub fn place(&mut self, row: &impl Serialize) -> Result<(), RowError> {
        self.cells.fill(row).map_err(RowError::bad)?;
        self.name_folder()
    }

    fn name_folder(&mut self) -> Result<(), RowError> {
        if self.places.is_empty() {
            self.find_places()?;
        }
        let folder = &mut self.folder;
        folder.clear();
        for (column, place) in self.columns.iter().zip(&self.places) {
            let start = folder.len();
            escape(column, folder);
            folder.push('=');
            let value = self.cells.texts().nth(*place).flatten().filter(|value| !value.is_empty());
            escape(value.unwrap_or("__HIVE_DEFAULT_PARTITION__"), folder);
            // Found now, it is a bad row. Found after the commit, it would fail every restart.
            if folder.len() - start > MAX_NAME_BYTES || folder.len() > self.max_bytes {
                return Err(RowError::bad(format_args!(
                    "a value of `{column}` is too long for the name of a folder"
                )));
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
