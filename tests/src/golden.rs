//! Samples of what each format leaves on disk, which must resume in every later release.
//!
//! They are in `data/checkpoints/format-N`, and none of a released format may ever be changed. The
//! ignored tests called `write_missing_..` write those that the present format lacks.

use std::fs;
use std::path::{Path, PathBuf};

const PRESENT_FORMAT: u32 = 2;

fn sample(name: &str, format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("data/checkpoints/format-{format}/{name}"))
}

/// The folders of the sample called `name`, in each format from `first` on.
pub fn samples(name: &str, first: u32) -> Vec<PathBuf> {
    let folders = Vec::from_iter((first..=PRESENT_FORMAT).map(|format| sample(name, format)));
    folders.iter().for_each(|folder| assert!(folder.exists(), "{} is missing", folder.display()));
    folders
}

/// Where the present format's sample belongs, if there is none yet.
pub fn missing(name: &str) -> Option<PathBuf> {
    Some(sample(name, PRESENT_FORMAT)).filter(|folder| !folder.exists())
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

/// Copies a folder's files, without the locks of checkpoints.
pub fn copy(from: &Path, to: &Path) {
    for path in files_in(from).iter().filter(|path| !Path::new(path).ends_with("lock")) {
        write(&to.join(path), &fs::read(from.join(path)).unwrap());
    }
}
