use std::fs;
use std::path::{Path, PathBuf};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files_under(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// The path within `src` and the text of each source file of a package, but for its unit tests.
pub fn source_files(package: &str) -> Vec<(String, String)> {
    let src = root().join(package).join("src");
    let is_code = |path: &PathBuf| {
        path.extension().is_some_and(|end| end == "rs") && !path.ends_with("tests.rs")
    };
    let read = |path: PathBuf| {
        let name = path.strip_prefix(&src).unwrap().to_str().unwrap().replace('\\', "/");
        (name, fs::read_to_string(&path).unwrap())
    };
    let all: Vec<_> = files_under(src.clone()).into_iter().filter(is_code).map(read).collect();
    assert!(all.len() > 10, "the sources of {package} were not found");
    all
}
