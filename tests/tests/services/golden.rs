//! Where the samples are that a release has written. `suite/checkpoints/golden.rs` has the rules.

use std::fs;
use std::path::{Path, PathBuf};

/// The folder of the sample called `name`.
pub fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("data/checkpoints/format-1").join(name)
}

/// The paths within `folder` of its files, at any depth.
pub fn files_in(folder: &Path) -> Vec<String> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            paths.extend(files_in(&entry.path()).iter().map(|path| format!("{name}/{path}")));
        } else {
            paths.push(name);
        }
    }
    paths
}

/// Writes a file, and makes the folders that it needs.
pub fn write(path: &Path, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}
