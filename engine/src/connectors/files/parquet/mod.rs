//! Parquet files. A piece of one is a row group, and its range counts rows and not bytes.

mod chunks;
mod folders;
mod footer;
mod reader;
mod writer;

use std::path::Path;

pub(super) use footer::{Footers, lacks_footer};
use parquet::errors::ParquetError;
use penstock_core::error::{Error, ErrorKind, Result, catch_panic};
pub(super) use reader::{GroupReader, row_groups};
pub(super) use writer::{Table, check_columns, codec_named, join};

use super::fs::cannot;

/// Runs a step of decoding the file at `path`. The decoder panics on some damage.
fn decoding<T>(path: &Path, step: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    let why = match catch_panic(|| Ok(step())) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(ParquetError::External(error))) => match error.downcast::<Error>() {
            Ok(of_the_disk) => return Err(*of_the_disk),
            Err(error) => error.to_string(),
        },
        Ok(Err(error)) => error.to_string(),
        Err(panic) => panic.to_string(),
    };
    let message = format!("it is damaged, or uses a part of Parquet that is not supported: {why}");
    Err(Error::new(ErrorKind::Data, message).context(cannot("read", path)))
}
