//! A store and sinks that fail, or stand still, at a chosen one of their operations.

use std::collections::BTreeMap;
use std::io::ErrorKind::StorageFull;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use penstock::connector::{
    AnyTrigger, AppendOnly, BatchSink, ChangeSink, Delivery, Description, Epoch, Sink, SinkContext,
    StagedSink, Writer,
};
use penstock::prelude::Change;
use penstock::storage::Store;
use penstock::{Data, Error, ErrorKind, Result};

pub enum Fault {
    /// The operation fails, having happened or not. After a crash, so does every later one.
    Fail { happens: bool, crash: bool },
    /// The next write stores half of what it is given, and the run crashes.
    Torn,
    /// From here on every write fails, while reads, renames and deletions work.
    FullDisk,
    /// The run does this first, and then goes on.
    Call(Box<dyn Fn() + Send + Sync>),
}

/// The faults of one run.
pub struct Faults {
    operations: AtomicU64,
    at: u64,
    crashed: AtomicBool,
    fault: Fault,
}

impl Faults {
    pub fn new(at: u64, fault: Fault) -> Arc<Self> {
        Arc::new(Self { operations: AtomicU64::new(0), at, crashed: false.into(), fault })
    }

    pub fn none() -> Arc<Self> {
        Self::new(u64::MAX, Fault::Call(Box::new(|| ())))
    }

    /// Runs an operation that takes room. It is told how many halves of its data to store.
    fn writing<T>(&self, operation: impl Fn(usize) -> Result<T>) -> Result<T> {
        let reached = self.operations.load(SeqCst) >= self.at;
        match self.fault {
            Fault::FullDisk if reached => Err(std::io::Error::from(StorageFull).into()),
            Fault::Torn if reached && !self.crashed.swap(true, SeqCst) => {
                operation(1).and(Err(Error::new(ErrorKind::Io, "torn")))
            }
            _ => self.around(|| operation(2)),
        }
    }

    fn around<T>(&self, operation: impl FnOnce() -> Result<T>) -> Result<T> {
        let (number, injected) =
            (self.operations.fetch_add(1, SeqCst), Error::new(ErrorKind::Io, "injected"));
        match &self.fault {
            Fault::Fail { crash: true, .. } if number > self.at => Err(injected),
            Fault::Torn if self.crashed.load(SeqCst) => Err(injected),
            Fault::Torn | Fault::FullDisk => operation(),
            _ if number != self.at => operation(),
            Fault::Fail { happens: true, .. } => operation().and(Err(injected)),
            Fault::Fail { .. } => Err(injected),
            Fault::Call(call) => {
                call();
                operation()
            }
        }
    }
}

/// Something that outlives runs, as one run sees it.
pub struct Faulty<T>(pub T, pub Arc<Faults>);

impl<S: Store> Store for Faulty<S> {
    fn location(&self) -> String {
        self.0.location()
    }

    fn put_if_absent(&self, path: &str, parts: &[&[u8]]) -> Result<bool> {
        self.1.writing(|halves| {
            let bytes = parts.concat();
            // A store must not show half a commit. Any other file must be harmless even so.
            let hidden = halves == 1 && !path.starts_with("state/") && !path.starts_with("outbox/");
            let path = if hidden { "unfinished" } else { path };
            self.0.put_if_absent(path, &[&bytes[..bytes.len() * halves / 2]])
        })
    }

    fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.1.around(|| self.0.get(path))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.1.around(|| self.0.list(folder))
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.1.around(|| self.0.delete(path))
    }
}

/// Like a folder: rows are staged under names, and shown by a rename.
#[derive(Default)]
pub struct Folder<T> {
    pub staged: BTreeMap<(u64, String), Vec<T>>,
    pub rows: Vec<T>,
}

/// Like a database: rows and a marker change in one transaction.
pub struct Table<T> {
    marker: Option<u64>,
    /// It keeps no marker after all, and so may be given a batch twice.
    pub forgetful: bool,
    pub rows: Vec<T>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { marker: None, forgetful: false, rows: Vec::new() }
    }
}

pub type Shared<T> = Arc<Mutex<T>>;

impl<T: Data> Sink<T> for Faulty<Shared<Folder<T>>> {
    type Modes = AppendOnly;
    type Triggers = AnyTrigger;

    fn delivery(self) -> Result<Delivery<T>> {
        Ok(Delivery::staged(Description::new("folder", ""), self))
    }
}

impl<T: Data> StagedSink<T> for Faulty<Shared<Folder<T>>> {
    fn check(&self, _: &SinkContext) -> Result<()> {
        self.1.around(|| Ok(()))
    }

    fn open(&self, _: &SinkContext) -> Result<()> {
        self.1.around(|| Ok(()))
    }

    fn writer(&self, cx: &SinkContext, epoch: Epoch, worker: usize) -> Result<Box<dyn Writer<T>>> {
        let name = (epoch.number, format!("{}-{worker}", cx.run_id));
        Ok(Box::new(Faulty((self.0.clone(), name), self.1.clone())))
    }

    fn publish(&self, _: &SinkContext, epoch: Epoch, staged: &[String]) -> Result<()> {
        staged.iter().try_for_each(|name| {
            self.1.around(|| {
                let mut folder = self.0.lock().unwrap();
                let rows = folder.staged.remove(&(epoch.number, name.clone()));
                folder.rows.extend(rows.into_iter().flatten());
                Ok(())
            })
        })
    }

    fn clean(&self, _: &SinkContext, through: u64) -> Result<()> {
        self.1.around(|| {
            self.0.lock().unwrap().staged.retain(|(epoch, _), _| *epoch > through);
            Ok(())
        })
    }
}

impl<T: Data> Writer<T> for Faulty<(Shared<Folder<T>>, (u64, String))> {
    fn write(&mut self, rows: Vec<T>) -> Result<()> {
        let (folder, name) = &self.0;
        self.1.writing(|halves| {
            let rows = &rows[..rows.len() * halves / 2];
            folder.lock().unwrap().staged.entry(name.clone()).or_default().extend_from_slice(rows);
            Ok(())
        })
    }

    fn finish(self: Box<Self>) -> Result<Vec<String>> {
        self.1.writing(|_| Ok(vec![self.0.1.1.clone()]))
    }
}

impl<T: Data> Sink<T> for Faulty<Shared<Table<T>>> {
    type Modes = AppendOnly;
    type Triggers = AnyTrigger;

    fn delivery(self) -> Result<Delivery<T>> {
        Ok(Delivery::batches(Description::new("table", ""), self))
    }
}

impl<T: Data> ChangeSink<T> for Faulty<Shared<Table<Change<T>>>> {
    type Triggers = AnyTrigger;

    fn change_delivery(self) -> Result<Delivery<Change<T>>> {
        self.delivery()
    }
}

impl<T: Data> BatchSink<T> for Faulty<Shared<Table<T>>> {
    fn keeps_marker(&self) -> bool {
        !self.0.lock().unwrap().forgetful
    }

    fn open(&mut self, _: &SinkContext) -> Result<Option<u64>> {
        self.1.around(|| Ok(self.0.lock().unwrap().marker))
    }

    fn publish(
        &mut self,
        _: &SinkContext,
        epoch: Epoch,
        rows: &mut dyn Iterator<Item = Result<T>>,
    ) -> Result<()> {
        let rows = rows.collect::<Result<Vec<_>>>()?;
        self.1.writing(|halves| {
            let mut table = self.0.lock().unwrap();
            // A transaction that is cut off is rolled back.
            if halves == 2 && table.marker < Some(epoch.number) {
                table.marker = Some(epoch.number).filter(|_| !table.forgetful);
                table.rows.extend_from_slice(&rows);
            }
            Ok(())
        })
    }
}
