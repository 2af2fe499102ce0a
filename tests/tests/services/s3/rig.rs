//! A prefix of the test bucket, and a query that copies numbers within it.

use std::fmt::Debug;

use penstock::prelude::*;
use penstock::storage::{S3, Store};
use penstock::{ErrorKind, Result, StreamingQuery};

use crate::servers::setting;

pub fn endpoint() -> String {
    setting("PENSTOCK_TEST_S3")
}

pub fn session(workers: usize) -> Session {
    let builder = Session::builder().workers(workers).format_option("s3", "endpoint", endpoint());
    let builder = builder.format_option("s3", "access_key_id", "testkey");
    builder.format_option("s3", "secret_access_key", "testsecret").build().unwrap()
}

#[track_caller]
pub fn fails<T: Debug>(outcome: Result<T>, kind: ErrorKind, words: &[&str]) -> String {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    words.iter().for_each(|word| assert!(error.to_string().contains(word), "{word}: {error}"));
    error.to_string()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
pub struct Number {
    pub kind: String,
    pub n: u32,
}

#[derive(Clone)]
pub struct Rig {
    pub root: String,
    pub s3: S3,
}

impl Rig {
    pub fn new() -> Self {
        Self::at(format!("s3://test/{}", uuid::Uuid::new_v4()))
    }

    pub fn at(root: String) -> Self {
        Self { s3: S3::new(&root).endpoint(endpoint()).keys("testkey", "testsecret"), root }
    }

    pub fn with(&self, change: impl FnOnce(S3) -> S3) -> Self {
        Self { root: self.root.clone(), s3: change(self.s3.clone()) }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.root)
    }

    pub fn put(&self, path: &str, bytes: impl AsRef<[u8]>) {
        assert!(self.s3.put_if_absent(path, &[bytes.as_ref()]).unwrap(), "{path} exists");
    }

    pub fn text(&self, path: &str) -> String {
        String::from_utf8(self.s3.get(path).unwrap().expect(path)).unwrap()
    }

    pub fn names(&self, folder: &str) -> Vec<String> {
        let mut names = self.s3.list(folder).unwrap();
        names.sort();
        names
    }

    /// Writes the files `in/N`, of the lines `2N` and `2N+1`.
    pub fn feed(&self, files: std::ops::Range<u32>) {
        files.for_each(|n| self.put(&format!("in/{n}"), format!("{}\n{}\n", 2 * n, 2 * n + 1)));
    }

    pub fn input(&self) -> Files {
        Files::text(self.url("in/")).s3(&self.s3)
    }

    pub fn output(&self) -> Files {
        Files::csv(self.url("out/")).s3(&self.s3)
    }

    /// Copies each distinct number. With `to_end`, the query ends by itself.
    pub fn start(
        &self,
        from: Files,
        to: Files,
        workers: usize,
        to_end: bool,
    ) -> Result<StreamingQuery> {
        thread_local!(static SESSIONS: std::cell::RefCell<Vec<Session>> = Default::default());
        let session = session(workers);
        // A query stops with its session.
        SESSIONS.with_borrow_mut(|sessions| sessions.push(session.clone()));
        let lines = session.read_stream().source(from).load::<String>()?;
        let numbers = stream_query! {
            from line in lines;
            let n = line.parse::<u32>()?;
            distinct by n;
            select Number { kind: ["even", "50% odd/ü"][n as usize % 2].into(), n };
        };
        let writer = numbers.write_stream().sink(to);
        let writer = writer.checkpoint_store(self.s3.at(self.url("checkpoint")));
        if to_end { writer.trigger(Trigger::available_now()).start() } else { writer.start() }
    }

    pub fn run(&self, from: Files, to: Files, workers: usize) -> Result<()> {
        self.start(from, to, workers, true)?.await_termination()
    }

    pub fn copy(&self) -> Result<()> {
        self.run(self.input(), self.output(), 2)
    }

    /// The numbers in sight, in order.
    pub fn shown(&self) -> Vec<u32> {
        let mut numbers: Vec<_> =
            read::<Number>(self.output().recursive()).unwrap().iter().map(|row| row.n).collect();
        numbers.sort_unstable();
        numbers
    }

    #[track_caller]
    pub fn assert_shows(&self, count: u32) {
        assert_eq!(self.shown(), (0..count).collect::<Vec<_>>());
    }
}

pub fn read<T: Record>(files: Files) -> Result<Vec<T>> {
    session(2).read().source(files).load::<T>()?.collect()
}
