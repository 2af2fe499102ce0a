//! The planning side of a run's sources: what there is to read, and how far it has been read.
//! The readers are on the workers. Dropping the sources stops them.
//!
//! A source's offset moves when it plans a batch, and not when that batch is read. With endless
//! splits it moves when an epoch's last tick reports the readers' positions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use penstock_core::connector::engine::{SourceSetup, ledger_table, source_context};
use penstock_core::connector::{Backlog, Ledger, Offset, Planner, Purpose, Split, TimeOrder};
use penstock_core::error::{Context, Error, ErrorKind, Result, catch_panic};
use penstock_core::plan::Body;
use penstock_core::state::sections;
use penstock_core::time::Timestamp;

use super::peek::Peeker;
use super::splits::SplitScheduler;
use crate::activity::{Activities, Callee, calling};
use crate::checkpoint::LEDGER;
use crate::runtime::{Holds, Job, LookupTables, ReadProgress, Tick};

/// By the id of the source.
pub(super) type Offsets = BTreeMap<String, Offset>;

/// A source, bound to one run.
pub(super) struct BoundSource {
    pub step: usize,
    /// Its name for people.
    pub name: String,
    /// What the checkpoint knows it by.
    pub id: String,
    /// The input that it has beyond what has been planned or read. That holds the watermark back.
    pub backlog: Backlog,
    /// How far the watermark may go for input that cannot be read yet.
    pub waiting_hold: Option<Timestamp>,
    /// Its last batch [ended inside](penstock_core::connector::Batch::ending_inside) a file.
    pub is_inside: bool,
    pub time_order: TimeOrder,
    /// Whether this run has heard what `backlog` is.
    is_backlog_known: bool,
    /// Its batch has [more parts](Planner::is_unfinished).
    is_unfinished: bool,
    peeker: Option<Arc<Peeker>>,
    /// The partitions that are read by endless splits, if the source is read that way.
    endless: Option<Vec<String>>,
    planner: Box<dyn Planner>,
    /// What the planner must remember beside its offset, such as the files that it has read.
    /// It is saved with the state.
    ledger: Ledger,
    activities: Arc<Activities>,
}

impl BoundSource {
    /// Calls the planner. The status shows the call if it is slow, and a panic becomes an error.
    fn call<T>(
        &mut self,
        call: impl FnOnce(&mut dyn Planner, &mut Ledger) -> Result<T>,
    ) -> Result<T> {
        calling(Callee::Source(self.step), || {
            catch_panic(|| call(&mut *self.planner, &mut self.ledger))
        })
        .context(|| format!("source `{}`", self.name))
    }

    /// Queues its next batch, and says whether it had one.
    fn plan(&mut self, splits: &mut SplitScheduler, tables: &LookupTables) -> Result<bool> {
        let peeker = self.peeker.clone();
        peeker.iter().for_each(|peeker| peeker.tables.lock().clone_from(tables));
        let batch = self.call(|planner, ledger| planner.plan(ledger))?;
        self.waiting_hold = self.call(|planner, _| Ok(planner.waiting_hold()))?;
        self.is_unfinished = self.call(|planner, _| Ok(planner.is_unfinished()))?;
        let has_batch = batch.is_some();
        (self.backlog, self.is_backlog_known) = (Backlog::None, true);
        self.is_inside = batch.as_ref().is_some_and(|batch| batch.ends_inside);
        if let Some(batch) = batch {
            let most = self.waiting_hold.map_or(i64::MAX, Timestamp::as_micros);
            let holds = match &peeker {
                Some(peeker) => peeker.holds_of(&batch.splits, &batch.backlog),
                None => vec![Holds::UNKNOWN; batch.splits.len()],
            };
            let holds =
                holds.into_iter().map(|holds| Holds { later: holds.later.min(most), ..holds });
            splits.enqueue(self.step, batch.splits.into_iter().zip(holds));
            self.backlog = batch.backlog;
        }
        let blocked = self.call(|planner, _| Ok(planner.blocked_partitions()))?;
        match &mut self.backlog {
            Backlog::Partitions(behind) => behind.extend(blocked),
            none @ Backlog::None if !blocked.is_empty() => *none = Backlog::Partitions(blocked),
            _ => {}
        }
        peeker.iter().for_each(|peeker| *peeker.tables.lock() = LookupTables::default());
        Ok(has_batch)
    }

    /// The name of its ledger among the tables of the state.
    fn table(&self) -> String {
        format!("{}/{LEDGER}", self.id)
    }
}

fn partition_names(splits: &Option<Vec<Split>>) -> Option<Vec<String>> {
    splits.as_ref().map(|splits| splits.iter().map(|split| split.partition().to_owned()).collect())
}

pub(super) struct Sources {
    all: Vec<BoundSource>,
    /// The last catch-up request that they have been told of.
    catch_up: Option<u64>,
}

impl Sources {
    /// Starts each source of the plan from its offset, with its ledger from the delta `ledgers`.
    pub fn bind(
        job: &Arc<Job>,
        purpose: Purpose,
        is_one_batch: bool,
        offsets: &Offsets,
        ledgers: &[u8],
        waker: &Waker,
    ) -> Result<Self> {
        let (Job { plan, settings, .. }, mut all) = (&**job, Vec::new());
        let shared = Arc::default();
        for (step, planned) in plan.steps.iter().enumerate() {
            let Body::Source { source, .. } = &planned.node.body else { continue };
            let (name, id) = (planned.name.clone(), planned.id.clone());
            let (clock, activities) = (settings.clock.clone(), job.activities.clone());
            activities.set_outage(step, None);
            activities.set_waiting_input(step, None);
            let time_order = source.describe().time_order;
            let peeker = Peeker::new(job, step, time_order, purpose).map(Arc::new);
            let peek = |peeker: Arc<Peeker>| {
                Arc::new(move |split: &Split| Timestamp::from_micros(peeker.hold(split))) as _
            };
            let cx = source_context(SourceSetup {
                peek: peeker.clone().map(peek),
                shared: Arc::clone(&shared),
                start: offsets.get(&id).cloned(),
                purpose,
                written_folders: job.written_folders(),
                waker: waker.clone(),
                workers: settings.all_workers(),
                max_batch_bytes: settings.max_batch_bytes,
                is_one_batch,
                now: Arc::new(move || clock.now()),
                stopping: job.stopping.clone(),
                set_outage: Arc::new(move |cause| activities.set_outage(step, cause)),
            });
            let planner =
                catch_panic(|| source.planner(&cx)).context(|| format!("source `{name}`"))?;
            let mut source = BoundSource {
                step,
                name,
                id,
                backlog: Backlog::None,
                waiting_hold: None,
                is_inside: false,
                time_order,
                is_backlog_known: false,
                is_unfinished: false,
                peeker,
                endless: None,
                planner,
                ledger: Ledger::default(),
                activities: job.activities.clone(),
            };
            let table = source.table();
            for section in sections(ledgers)?.iter().filter(|section| section.table == table) {
                section.for_each(|entry| ledger_table(&mut source.ledger).load(entry))?;
            }
            all.push(source);
        }
        Ok(Self { all, catch_up: None })
    }

    pub fn iter(&self) -> impl Iterator<Item = &BoundSource> {
        self.all.iter()
    }

    /// The source at a step of the plan.
    pub fn at(&self, step: usize) -> &BoundSource {
        self.iter().find(|source| source.step == step).expect("the step is a source")
    }

    pub fn has_backlog(&self, step: usize) -> bool {
        self.at(step).backlog != Backlog::None
    }

    /// Whether the source at `step` has input beyond its last batch, even if that cannot be read yet.
    pub fn has_unread(&self, step: usize) -> bool {
        self.has_backlog(step) || self.at(step).waiting_hold.is_some()
    }

    /// Whether the source at `step` has said, in this run, what it has left to read.
    pub fn is_backlog_known(&self, step: usize) -> bool {
        self.at(step).is_backlog_known
    }

    /// Notes how far a reported tick has read its splits.
    pub fn observe(&mut self, tick: &Tick, reading: &ReadProgress) -> Result<()> {
        for source in &mut self.all {
            let step = source.step;
            for (_, summary) in reading.summaries.iter().filter(|(of, _)| *of == step) {
                source.call(|planner, _| planner.finished(summary))?;
            }
        }
        for source in self.all.iter_mut().filter(|source| source.endless.is_some()) {
            let step = source.step;
            let partition = |id: u32| {
                let read = tick.read(id).expect("a report is of its tick's splits");
                (read.step == step).then(|| read.split.partition())
            };
            let behind = reading.behind.iter().chain(&reading.blocked);
            let behind: Vec<_> =
                behind.filter_map(|id| partition(*id)).map(str::to_owned).collect();
            source.backlog =
                if behind.is_empty() { Backlog::None } else { Backlog::Partitions(behind) };
            source.is_backlog_known = true;
            for (id, position) in &reading.positions {
                if let Some(partition) = partition(*id) {
                    source.call(|planner, _| planner.reached(partition, position))?;
                }
            }
        }
        Ok(())
    }

    /// Queues a batch of each source that has one and is not read endlessly. Gives those sources' steps.
    /// The sources of the steps `deferred` are asked only if no other has input.
    pub fn plan(
        &mut self,
        splits: &mut SplitScheduler,
        tables: &LookupTables,
        deferred: &[usize],
    ) -> Result<Vec<usize>> {
        let is_due = |source: &BoundSource, late: bool| {
            !source.is_unfinished && deferred.contains(&source.step) == late
        };
        match self.plan_of(splits, tables, |source| is_due(source, false))? {
            planned if planned.is_empty() => {
                self.plan_of(splits, tables, |source| is_due(source, true))
            }
            planned => Ok(planned),
        }
    }

    /// Queues the next parts of the batches that are unfinished, once all before them are being read.
    pub fn continue_batches(
        &mut self,
        splits: &mut SplitScheduler,
        tables: &LookupTables,
    ) -> Result<()> {
        if splits.awaits_parts() {
            self.plan_of(splits, tables, |source| source.is_unfinished)?;
        }
        Ok(())
    }

    fn plan_of(
        &mut self,
        splits: &mut SplitScheduler,
        tables: &LookupTables,
        wanted: impl Fn(&BoundSource) -> bool,
    ) -> Result<Vec<usize>> {
        let mut planned = Vec::new();
        let polled = self.all.iter_mut().filter(|source| source.endless.is_none());
        for source in polled.filter(|source| wanted(source)) {
            if source.plan(splits, tables)? {
                planned.push(source.step);
            }
            let input = source.call(|planner, _| Ok(planner.waiting_input()))?;
            source.activities.set_waiting_input(source.step, input);
        }
        splits.is_unfinished = self.iter().any(|source| source.is_unfinished);
        Ok(planned)
    }

    /// Tells the sources of a catch-up request, unless they know of it.
    pub fn catch_up(&mut self, request: Option<u64>) -> Result<()> {
        if request <= self.catch_up {
            return Ok(());
        }
        self.catch_up = request;
        self.all.iter_mut().try_for_each(|source| {
            source.call(|planner, _| {
                planner.catch_up();
                Ok(())
            })
        })
    }

    /// Queues all the input that there is now.
    pub fn plan_all(
        &mut self,
        splits: &mut SplitScheduler,
        tables: &LookupTables,
    ) -> Result<Vec<usize>> {
        self.freeze()?;
        let mut all = Vec::new();
        loop {
            match self.plan(splits, tables, &[])? {
                planned if planned.is_empty() => return Ok(all),
                planned => all.extend(planned),
            }
        }
    }

    /// Has each source offer no more than the input that it has now.
    pub fn freeze(&mut self) -> Result<()> {
        self.all
            .iter_mut()
            .try_for_each(|source| source.call(|planner, ledger| planner.freeze(ledger)))
    }

    /// Refuses a drain that would close the windows of rows that are still to be read.
    pub fn check_nothing_waits(&mut self) -> Result<()> {
        let check = |planner: &mut dyn Planner, _: &mut Ledger| {
            let Some(input) = planner.waiting_input() else { return Ok(()) };
            let message = format!(
                "cannot drain while {input}. The windows are still open: start the query again, \
                 and drain it once that input is complete"
            );
            Err(Error::new(ErrorKind::Io, message))
        };
        self.all.iter_mut().try_for_each(|source| source.call(check))
    }

    /// The endless splits of the sources that have them, from their current offsets.
    pub fn open_endless(&mut self) -> Result<Vec<(usize, (Split, Holds))>> {
        let mut all = Vec::new();
        for source in &mut self.all {
            let splits = source.call(|planner, _| planner.partitions())?;
            source.endless = partition_names(&splits);
            let splits = splits.unwrap_or_default();
            let is_in_order = splits.len() == 1 && source.time_order == TimeOrder::ByPartition;
            let holds =
                Holds { later: if is_in_order { i64::MAX } else { i64::MIN }, ..Holds::UNKNOWN };
            all.extend(splits.into_iter().map(|split| (source.step, (split, holds))));
        }
        Ok(all)
    }

    /// Has all sources give batches again.
    pub fn close_endless(&mut self) {
        self.all.iter_mut().for_each(|source| source.endless = None);
    }

    /// Whether [`Sources::open_endless`] would now give other partitions than it last did.
    pub fn partitions_changed(&mut self) -> Result<bool> {
        for source in self.all.iter_mut().filter(|source| source.endless.is_some()) {
            if partition_names(&source.call(|planner, _| planner.partitions())?) != source.endless {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn planner(&self, step: usize) -> Option<&dyn Planner> {
        Some(&*self.all.iter().find(|source| source.step == step)?.planner)
    }

    /// What the progress shows of an offset of the source at `step`.
    pub fn shown(&self, step: usize, offset: &Offset) -> Offset {
        catch_panic(|| self.at(step).planner.shown(offset)).unwrap_or_else(|_| offset.clone())
    }

    /// How soon to ask for a batch again after finding none. `None` if every source will ring the alarm.
    pub fn poll_after(&self) -> Option<Duration> {
        let polled = self.all.iter().filter(|source| source.endless.is_none());
        polled.filter_map(|source| source.planner.poll_after()).min()
    }

    pub fn offsets(&mut self) -> Result<Offsets> {
        let offset = |source: &mut BoundSource| {
            Ok((source.id.clone(), source.call(|planner, _| planner.offset())?))
        };
        self.all.iter_mut().map(offset).collect()
    }

    /// The changes to the ledgers since the last call.
    pub fn save_ledgers(&mut self) -> Result<Vec<u8>> {
        let mut delta = Vec::new();
        for source in &mut self.all {
            let table = source.table();
            ledger_table(&mut source.ledger).save(&table, &mut delta)?;
        }
        Ok(delta)
    }

    /// Tells the sources that the input up to `offsets` is committed, and will not be read again.
    pub fn acknowledge(&mut self, offsets: &Offsets) -> Result<()> {
        self.all.iter_mut().try_for_each(|source| {
            let offset = &offsets[&source.id];
            source.call(|planner, _| planner.committed(offset))
        })
    }
}
