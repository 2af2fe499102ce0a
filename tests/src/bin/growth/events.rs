//! The rows that the cases read, and a sink that checks what they write.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use penstock::Data;
use penstock::connector::{AnyMode, AnyTrigger, Sink};
use penstock::prelude::*;

use crate::case::Outcome;

/// The midnight that events are dated from, in milliseconds.
pub const MIDNIGHT: i64 = 1_700_006_400_000;

#[derive(Clone, Debug, Serialize, Deserialize, Record)]
pub struct Event {
    pub id: u64,
    pub key: u64,
    pub at: Timestamp,
}

/// An event that many milliseconds after [`MIDNIGHT`].
pub fn event(id: u64, key: u64, millis: u64) -> Event {
    Event { id, key, at: Timestamp::from_millis(MIDNIGHT + millis as i64) }
}

/// Writes events as JSON Lines, in files of up to `rows_a_file` that are named in order.
pub fn write_events(
    folder: &Path,
    rows_a_file: usize,
    events: impl IntoIterator<Item = Event>,
) -> Outcome {
    fs::create_dir_all(folder)?;
    let (mut events, mut files) = (events.into_iter().peekable(), 0);
    while events.peek().is_some() {
        let mut file = BufWriter::new(File::create(folder.join(format!("{files:06}.json")))?);
        for Event { id, key, at } in events.by_ref().take(rows_a_file) {
            writeln!(file, r#"{{"id":{id},"key":{key},"at":{}}}"#, at.as_millis())?;
        }
        file.flush()?;
        files += 1;
    }
    Ok(())
}

pub fn read_events(session: &Session, folder: &Path) -> Outcome<Dataset<Event>> {
    Ok(session.read_stream().source(Files::json(folder)).load()?)
}

/// Counts the rows that a query writes.
#[derive(Clone, Default)]
pub struct Tally(Arc<AtomicU64>);

impl Tally {
    /// A sink that keeps nothing, and fails at a row that is not right.
    pub fn sink<T: Data + std::fmt::Debug, F: Fn(&T) -> bool + Send + Sync + 'static>(
        &self,
        is_right: F,
    ) -> impl Sink<T, Modes = AnyMode, Triggers = AnyTrigger> + use<T, F> {
        let rows = self.0.clone();
        foreach(move |row: T| {
            rows.fetch_add(1, Ordering::Relaxed);
            if is_right(&row) { Ok(()) } else { Err(format!("{row:?} is wrong").into()) }
        })
    }

    /// Fails unless that many rows have been written.
    pub fn expect(&self, expected: u64) -> Outcome {
        match self.0.load(Ordering::Relaxed) {
            rows if rows == expected => Ok(()),
            rows => Err(format!("{rows} rows were written, and not {expected}").into()),
        }
    }
}
