//! Short ways to make files, to read them, and to run a query on them again and again.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use penstock::connector::{
    BadRow, Batch, Description, Ledger, Offset, Planner, ReadContext, Reader, Source,
    SourceContext, Split,
};
use penstock::prelude::*;
use penstock::storage::{MemoryStore, Store};
use penstock::testing::ManualClock;
use penstock::{Error, ErrorKind, Result, StreamingQuery};
pub use penstock_tests::checks::{assert_mentions, sorted};
use penstock_tests::logs::listening;
use tempfile::TempDir;

pub fn session() -> Session {
    Session::builder().workers(3).build().unwrap()
}

/// Writes rows with a new query.
pub fn write<T: Record>(rows: &[T], files: Files) -> Result<()> {
    let (session, input) = (Session::builder().workers(1).build()?, MemoryStream::new());
    input.add(rows.to_vec());
    let writer = session.read_stream().source(input).load::<T>()?.write_stream().sink(files);
    let writer = writer.checkpoint_store(MemoryStore::new()).trigger(Trigger::available_now());
    writer.start()?.await_termination()
}

pub fn read<T: Record>(files: Files) -> Result<Vec<T>> {
    session().read().source(files).load()?.collect()
}

/// The rows of a file named `sales` that holds `bytes`.
pub fn rows_of<T: Record>(
    files: impl Fn(PathBuf) -> Files,
    bytes: impl AsRef<[u8]>,
) -> Result<Vec<T>> {
    read(files(folder_of(&[("sales", bytes)]).path().into()))
}

pub fn sales(files: impl Fn(PathBuf) -> Files, bytes: impl AsRef<[u8]>) -> Result<Vec<Sale>> {
    rows_of(files, bytes)
}

pub fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

/// What `zstd -19` makes of a header and 50 lines of `north,1`, with its checksum.
pub const ZSTD: &[u8] =
    b"\x28\xb5\x2f\xfd\x04\x68\xf5\x00\x00\xb8\x73\x68\x6f\x70\x2c\x75\x6e\x69\x74\x5f\x70\x72\
    \x69\x63\x65\x0a\x6e\x6f\x72\x74\x68\x2c\x31\x01\x00\x0d\xab\xb7\x09\x40\x31\xc6\x3d";

/// A zstd frame of `blocks` times 128 KiB of one byte, which takes four bytes a block.
pub fn zstd_run(byte: u8, blocks: u32) -> Vec<u8> {
    let block = |number| {
        let [a, b, c, _] = (128 << 13 | 2 | u32::from(number == blocks)).to_le_bytes();
        [a, b, c, byte]
    };
    b"\x28\xb5\x2f\xfd\x00\x38".iter().copied().chain((1..=blocks).flat_map(block)).collect()
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Record)]
pub struct Sale {
    pub shop: String,
    pub unit_price: Option<i64>,
}

pub fn sale(shop: &str, unit_price: impl Into<Option<i64>>) -> Sale {
    Sale { shop: shop.to_owned(), unit_price: unit_price.into() }
}

pub fn folder_of(files: &[(&str, impl AsRef<[u8]>)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// The files under `folder` that are not hidden.
pub fn visible(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let shown = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    let files = |path: PathBuf| if path.is_dir() { visible(&path) } else { vec![path] };
    sorted(shown.flat_map(|entry| files(entry.path())).collect())
}

/// The good rows, and the bad ones in the order of their lines.
pub fn sift(files: Files) -> (Vec<Sale>, Vec<(u64, BadRow)>) {
    let (session, good, bad) = (session(), MemorySink::new(), MemorySink::<BadRow>::new());
    let sales = session.read_stream().source(files).load().unwrap();
    let writer = sales.write_stream().sink(good.clone()).dead_letters(bad.clone());
    writer.trigger(Trigger::available_now()).start().unwrap().await_termination().unwrap();
    let line = |row: &BadRow| row.origin.rsplit_once(", line ").unwrap().1.parse().unwrap();
    let mut bad: Vec<_> = bad.rows().into_iter().map(|row| (line(&row), row)).collect();
    bad.sort_by_key(|(line, _)| *line);
    (sorted(good.rows()), bad)
}

#[track_caller]
pub fn assert_bad_rows(actual: &[(u64, BadRow)], file: &str, expected: &[(u64, &str, &str)]) {
    let lines: Vec<_> = actual.iter().map(|(line, _)| *line).collect();
    assert_eq!(lines, expected.iter().map(|row| row.0).collect::<Vec<_>>(), "{actual:#?}");
    for ((_, row), (_, text, why)) in actual.iter().zip(expected) {
        assert_mentions(row, &[file, why]);
        assert_eq!(row.text.as_deref(), Some(*text));
    }
}

/// A checkpoint that stops taking writes after some number of them, as if the process had died.
#[derive(Clone)]
pub struct Mortal {
    store: MemoryStore,
    pub writes_left: Arc<Mutex<u64>>,
}

impl Store for Mortal {
    fn location(&self) -> String {
        self.store.location()
    }

    /// The write that fails has happened, which is the harder case.
    fn put_if_absent(&self, path: &str, parts: &[&[u8]]) -> Result<bool> {
        let mut left = self.writes_left.lock().unwrap();
        let written = *left > 0 && self.store.put_if_absent(path, parts)?;
        *left = left.saturating_sub(1);
        if *left == 0 { Err(Error::new(ErrorKind::Io, "injected")) } else { Ok(written) }
    }

    fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.store.get(path)
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.store.list(folder)
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.store.delete(path)
    }
}

/// A source or its planner, which finds input only while the gate is open.
struct Gated<T>(T, Arc<Mutex<bool>>);

impl Source<String> for Gated<Files> {
    fn describe(&self) -> Description {
        Source::<String>::describe(&self.0)
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        Ok(Box::new(Gated(Source::<String>::planner(&self.0, cx)?, self.1.clone())))
    }

    fn open(&self, split: &Split, cx: &ReadContext<'_>) -> Result<Box<dyn Reader<String>>> {
        self.0.open(split, cx)
    }
}

impl Planner for Gated<Box<dyn Planner>> {
    fn plan(&mut self, ledger: &mut Ledger) -> Result<Option<Batch>> {
        let is_open = self.1.lock().unwrap();
        if *is_open { self.0.plan(ledger) } else { Ok(None) }
    }

    fn offset(&self) -> Result<Offset> {
        self.0.offset()
    }

    fn freeze(&mut self, ledger: &mut Ledger) -> Result<()> {
        self.0.freeze(ledger)
    }

    fn committed(&mut self, offset: &Offset) -> Result<()> {
        self.0.committed(offset)
    }

    fn waiting_input(&self) -> Option<String> {
        self.0.waiting_input()
    }
}

/// A query from the folder `in`, with one checkpoint for all its runs and a clock that is set by hand.
pub struct Job {
    folder: TempDir,
    pub session: Session,
    pub clock: ManualClock,
    pub store: Mortal,
    pub sink: MemorySink<String>,
    warnings: Arc<Mutex<Vec<String>>>,
    gate: Arc<Mutex<bool>>,
}

impl Job {
    pub fn new() -> Self {
        let (folder, clock) = (tempfile::tempdir().unwrap(), ManualClock::new(Timestamp::now()));
        fs::create_dir(folder.path().join("in")).unwrap();
        let session = Session::builder().workers(2).clock(clock.clone()).build().unwrap();
        let store = Mortal { store: MemoryStore::new(), writes_left: Arc::new(u64::MAX.into()) };
        let (warnings, gate) = Default::default();
        Self { folder, session, clock, store, sink: MemorySink::new(), warnings, gate }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn lines(&self) -> Files {
        Files::text(self.path("in"))
    }

    pub fn append(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let file = fs::File::options().create(true).append(true).open(self.path(name));
        file.unwrap().write_all(text.as_ref()).unwrap();
    }

    /// Writes a file under another name, and renames it into place.
    pub fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        self.append("draft", bytes);
        self.rename("draft", name);
    }

    /// Waits until a file that is written gets a later time than all before it.
    pub fn await_next_file_time(&self) {
        let now = || {
            self.append("clock", ".");
            fs::metadata(self.path("clock")).unwrap().modified().unwrap()
        };
        let before = now();
        while now() == before {}
    }

    pub fn set_modified(&self, name: &str, time: SystemTime) {
        fs::File::options().write(true).open(self.path(name)).unwrap().set_modified(time).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    /// Compresses a file as `gzip` does, under the name `to`.
    pub fn pack(&self, from: &str, to: &str) {
        self.put(to, gzip(&fs::read_to_string(self.path(from)).unwrap()));
        fs::remove_file(self.path(from)).unwrap();
    }

    pub fn names(&self, folder: &str) -> Vec<String> {
        let name =
            |path: &PathBuf| path.strip_prefix(self.path(folder)).unwrap().display().to_string();
        visible(&self.path(folder)).iter().map(name).collect()
    }

    /// Starts a query that looks at its files only during [`Self::catch_up`].
    pub fn start_on_request(&self, files: Files) -> StreamingQuery {
        self.start(Gated(files, self.gate.clone()), false).unwrap()
    }

    pub fn start(&self, files: impl Source<String>, available_now: bool) -> Result<StreamingQuery> {
        let writer = self.session.read_stream().source(files).load::<String>()?.write_stream();
        let writer = writer.sink(self.sink.clone()).checkpoint_store(self.store.clone());
        let warnings = self.warnings.clone();
        let hear = move |line: String| {
            warnings.lock().unwrap().extend(line.starts_with("WARN").then_some(line))
        };
        listening(hear, || match available_now {
            true => writer.trigger(Trigger::available_now()).start(),
            false => writer.start(),
        })
    }

    /// The new rows of one more run.
    #[track_caller]
    pub fn run(&self, files: Files) -> Vec<String> {
        self.start(files, true).unwrap().await_termination().unwrap();
        sorted(self.sink.take())
    }

    /// The new rows of a query that is running.
    #[track_caller]
    pub fn catch_up(&self, query: &StreamingQuery) -> Vec<String> {
        *self.gate.lock().unwrap() = true;
        query.process_all_available().unwrap();
        *self.gate.lock().unwrap() = false;
        sorted(self.sink.take())
    }

    pub fn warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock().unwrap())
    }
}

pub const NONE: [&str; 0] = [];
