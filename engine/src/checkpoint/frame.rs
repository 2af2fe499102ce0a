//! Every file of a checkpoint starts with one line: `penstock`, the format version, and the XXH3
//! checksum of what follows.

use penstock_core::error::{Error, ErrorKind, Result};
use twox_hash::XxHash3_64;

use crate::storage::Store;

/// What is written. Format 1 is read too, as `format_1.rs` describes.
const VERSION: u32 = 2;

pub(super) fn corrupt(store: &dyn Store, path: &str, what: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::Corrupt,
        format!("the checkpoint file {}/{path} {what}", store.location()),
    )
}

/// Writes a file unless it exists, and says whether it did.
pub(super) fn put_if_absent(store: &dyn Store, path: &str, parts: &[&[u8]]) -> Result<bool> {
    let mut checksum = XxHash3_64::new();
    parts.iter().for_each(|part| std::hash::Hasher::write(&mut checksum, part));
    let header = format!("penstock {VERSION} {:016x}\n", std::hash::Hasher::finish(&checksum));
    store.put_if_absent(path, &[&[header.as_bytes()], parts].concat())
}

/// Writes a file whose name no other writer can have chosen.
pub(super) fn put(store: &dyn Store, path: &str, parts: &[&[u8]]) -> Result<()> {
    put_if_absent(store, path, parts).map(drop)
}

/// The body of a file, if the file exists.
pub(super) fn get(store: &dyn Store, path: &str) -> Result<Option<Vec<u8>>> {
    let Some(mut bytes) = store.get(path)? else { return Ok(None) };
    let header =
        memchr::memchr(b'\n', &bytes).and_then(|end| std::str::from_utf8(&bytes[..end]).ok());
    let header = header.unwrap_or_default();
    let ["penstock", version, checksum] = header.split(' ').collect::<Vec<_>>()[..] else {
        return Err(corrupt(store, path, "is damaged, or is not Penstock's"));
    };
    if !version.parse().is_ok_and(|version| (1..=VERSION).contains(&version)) {
        let what = format!("has format {version}, but this release reads formats 1 to {VERSION}");
        return Err(corrupt(store, path, what));
    }
    let body = header.len() + 1;
    if checksum != format!("{:016x}", XxHash3_64::oneshot(&bytes[body..])) {
        return Err(corrupt(store, path, "is damaged: its checksum does not match"));
    }
    bytes.drain(..body);
    Ok(Some(bytes))
}

/// The body of a file that a commit refers to.
pub(super) fn require(store: &dyn Store, path: &str) -> Result<Vec<u8>> {
    get(store, path)?.ok_or_else(|| corrupt(store, path, "is missing"))
}

/// The name of a file that a run stages for an epoch.
pub(super) fn staged_name(folder: &str, epoch: u64, run_id: &str, rest: &str) -> String {
    format!("{folder}/{epoch}-{run_id}-{rest}")
}

/// The paths in `folder` that [`staged_name`] gave for epochs up to `through`.
pub(super) fn staged_through(store: &dyn Store, folder: &str, through: u64) -> Result<Vec<String>> {
    let epoch = |name: &str| name.split_once('-')?.0.parse::<u64>().ok();
    let names = store.list(folder)?.into_iter();
    let old = names.filter(|name| epoch(name).is_some_and(|epoch| epoch <= through));
    Ok(old.map(|name| format!("{folder}/{name}")).collect())
}
