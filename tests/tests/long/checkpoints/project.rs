//! A folder with inputs and a checkpoint, on which versions of a query run one after another.

use std::fs;
use std::path::{Path, PathBuf};

use penstock::prelude::*;
use penstock::rules::CanStream;
use penstock::shape::Shape;
use penstock::{Data, OutputMode};
pub use penstock_tests::checks::{assert_mentions, sorted};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
pub struct Pay {
    pub from: String,
    pub to: String,
    pub cents: i64,
    pub fee: Option<i64>,
    pub second: i64,
}

pub struct Project {
    pub session: Session,
    folder: tempfile::TempDir,
}

/// The names and contents of all files under `folder`.
fn contents(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = entries.filter(|path| !path.ends_with("lock")).flat_map(|path| match path.is_dir() {
        true => contents(&path),
        false => vec![(path.clone(), fs::read(path).unwrap())],
    });
    sorted(all.collect())
}

impl Project {
    pub fn new() -> Self {
        Self {
            session: Session::builder().workers(2).build().unwrap(),
            folder: tempfile::tempdir().unwrap(),
        }
    }

    pub fn at(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Adds a file of payments, each as `from,to,cents,fee,second`.
    pub fn put(&self, folder: &str, rows: &[&str]) {
        fs::create_dir_all(self.at(folder)).unwrap();
        let number = fs::read_dir(self.at(folder)).unwrap().count();
        fs::write(
            self.at(folder).join(format!("{number}.csv")),
            format!("from,to,cents,fee,second\n{}\n", rows.join("\n")),
        )
        .unwrap();
    }

    pub fn pays(&self, folder: &str) -> Dataset<Pay> {
        fs::create_dir_all(self.at(folder)).unwrap();
        self.session.read_stream().source(Files::csv(self.at(folder))).load().unwrap()
    }

    pub fn timed(&self, folder: &str) -> Dataset<Pay, Stream<Watermarked>> {
        self.pays(folder).watermark(|pay| Timestamp::from_secs(pay.second), secs(5))
    }

    /// The rows that a run writes, sorted.
    #[track_caller]
    pub fn run<T: Data + Ord, S: Shape + CanStream>(
        &self,
        mode: impl Into<OutputMode>,
        rows: Dataset<T, S>,
    ) -> Vec<T> {
        let sink = MemorySink::new();
        let writer = rows.write_stream().output_mode(mode.into()).sink(sink.clone());
        let writer =
            writer.checkpoint_location(self.at("checkpoint")).trigger(Trigger::available_now());
        writer.start().unwrap().await_termination().unwrap();
        sorted(sink.rows())
    }

    /// Asserts that `attempt` gives one refusal as a check and as a start, and that it writes nothing.
    #[track_caller]
    pub fn assert_refused(&self, parts: &[&str], attempt: impl Fn(bool) -> penstock::Result<()>) {
        let before = contents(self.folder.path());
        let [checked, started] = [false, true]
            .map(|starts| attempt(starts).expect_err("the edit is refused").to_string());
        assert_mentions(&started, parts);
        assert_eq!(checked, started);
        assert!(contents(self.folder.path()) == before, "the refused start has written something");
    }

    #[track_caller]
    pub fn refuses<T: Data, S: Shape + CanStream>(
        &self,
        mode: impl Into<OutputMode> + Copy,
        rows: Dataset<T, S>,
        parts: &[&str],
    ) {
        self.assert_refused(parts, |starts| {
            let writer =
                rows.clone().write_stream().output_mode(mode.into()).sink(MemorySink::new());
            let folder = self.at("checkpoint");
            if starts {
                writer.checkpoint_location(folder).start().map(drop)
            } else {
                writer.check_resumable(folder)
            }
        });
    }
}
