//! The values in the names of partition folders, such as `origin=EWR`, which Parquet files leave out.

use std::path::Path;

/// The column and the value of each partition folder above `file`. The innermost of a name counts.
pub(super) fn values_in(file: &Path) -> Vec<(String, Option<String>)> {
    let mut values: Vec<(String, Option<String>)> = Vec::new();
    for folder in file.parent().into_iter().flatten() {
        let Some((name, value)) = folder.to_str().and_then(|folder| folder.split_once('=')) else {
            continue;
        };
        let name = unescaped(name);
        values.retain(|(outer, _)| *outer != name);
        values.push((name, (value != "__HIVE_DEFAULT_PARTITION__").then(|| unescaped(value))));
    }
    values
}

/// Text that is not an escape of UTF-8 was never escaped, and stays as it is.
fn unescaped(text: &str) -> String {
    let unescaped = percent_encoding::percent_decode_str(text).decode_utf8();
    unescaped.as_deref().unwrap_or(text).to_owned()
}
