//! A run's sources, bound to it. Dropping them stops them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use penstock_core::connector::engine::{SourceSetup, ledger_table, source_context};
use penstock_core::connector::{Backlog, Ledger, Offset, Planner, Purpose, Split};
use penstock_core::error::{Context, Error, ErrorKind, Result, catch_panic};
use penstock_core::plan::Body;
use penstock_core::state::sections;

use super::ticks::Ticks;
use crate::activity::{Activities, Callee, calling};
use crate::runtime::Job;

/// By the id of the source.
pub(super) type Offsets = BTreeMap<String, Offset>;

pub(super) struct BoundSource {
    pub step: usize,
    pub name: String,
    pub id: String,
    pub backlog: Backlog,
    /// The partitions that are read by endless splits, if the source is read that way.
    pub endless: Option<Vec<String>>,
    planner: Box<dyn Planner>,
    ledger: Ledger,
    activities: Arc<Activities>,
}

impl BoundSource {
    fn call<T>(
        &mut self,
        call: impl FnOnce(&mut dyn Planner, &mut Ledger) -> Result<T>,
    ) -> Result<T> {
        calling(Callee::Source(self.step), || {
            catch_panic(|| call(&mut *self.planner, &mut self.ledger))
        })
        .context(|| format!("source `{}`", self.name))
    }

    fn table(&self) -> String {
        format!("{}/ledger", self.id)
    }

    pub fn reached(&mut self, partition: &str, position: &Offset) -> Result<()> {
        self.call(|planner, _| planner.reached(partition, position))
    }
}

fn partition_names(splits: &Option<Vec<Split>>) -> Option<Vec<String>> {
    splits.as_ref().map(|splits| splits.iter().map(|split| split.partition().to_owned()).collect())
}

pub(super) struct Sources(pub Vec<BoundSource>);

impl Sources {
    pub fn bind(
        job: &Job,
        purpose: Purpose,
        offsets: &Offsets,
        state: &[u8],
        waker: &Waker,
    ) -> Result<Self> {
        let (Job { plan, settings, .. }, mut all) = (job, Vec::new());
        for (step, planned) in plan.steps.iter().enumerate() {
            let Body::Source(source, _) = &planned.node.body else { continue };
            let (name, id) = (planned.name.clone(), planned.id.clone());
            let (clock, activities) = (settings.clock.clone(), job.activities.clone());
            activities.set_outage(step, None);
            activities.set_waiting_input(step, None);
            let cx = source_context(SourceSetup {
                start: offsets.get(&id).cloned(),
                purpose,
                written_folders: job.written_folders(),
                waker: waker.clone(),
                workers: settings.all_workers(),
                max_batch_bytes: settings.max_batch_bytes,
                now: Arc::new(move || clock.now()),
                stopping: job.stopping.clone(),
                set_outage: Arc::new(move |cause| activities.set_outage(step, cause)),
            });
            let planner =
                catch_panic(|| source.planner(&cx)).context(|| format!("source `{name}`"))?;
            let (backlog, endless, ledger) = Default::default();
            let activities = job.activities.clone();
            let mut source =
                BoundSource { step, name, id, backlog, endless, planner, ledger, activities };
            let table = source.table();
            for section in sections(state)?.iter().filter(|section| section.table == table) {
                section.for_each(|entry| ledger_table(&mut source.ledger).load(entry))?;
            }
            all.push(source);
        }
        Ok(Self(all))
    }

    pub fn of_step(&mut self, step: usize) -> &mut BoundSource {
        self.0.iter_mut().find(|source| source.step == step).expect("the step is a source")
    }

    /// Queues a batch of each source that has one and is not read endlessly. Gives those sources' steps.
    /// The sources of the steps `resting` are asked only if no other has input.
    pub fn plan(&mut self, ticks: &mut Ticks, resting: &[usize]) -> Result<Vec<usize>> {
        match self.plan_of(ticks, |step| !resting.contains(&step))? {
            planned if planned.is_empty() => self.plan_of(ticks, |step| resting.contains(&step)),
            planned => Ok(planned),
        }
    }

    fn plan_of(&mut self, ticks: &mut Ticks, wanted: impl Fn(usize) -> bool) -> Result<Vec<usize>> {
        let mut planned = Vec::new();
        let polled = self.0.iter_mut().filter(|source| source.endless.is_none());
        for source in polled.filter(|source| wanted(source.step)) {
            source.backlog = Backlog::None;
            if let Some(batch) = source.call(|planner, ledger| planner.plan(ledger))? {
                source.backlog = batch.backlog;
                ticks.dealer.enqueue(source.step, batch.splits);
                planned.push(source.step);
            }
            let input = source.call(|planner, _| Ok(planner.waiting_input()))?;
            source.activities.set_waiting_input(source.step, input);
        }
        Ok(planned)
    }

    /// Queues all the input that there is now.
    pub fn plan_all(&mut self, ticks: &mut Ticks) -> Result<Vec<usize>> {
        self.freeze()?;
        let mut all = Vec::new();
        loop {
            match self.plan(ticks, &[])? {
                planned if planned.is_empty() => return Ok(all),
                planned => all.extend(planned),
            }
        }
    }

    pub fn freeze(&mut self) -> Result<()> {
        self.0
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
        self.0.iter_mut().try_for_each(|source| source.call(check))
    }

    /// The endless splits of the sources that have them, from their current offsets.
    pub fn open_endless(&mut self) -> Result<Vec<(usize, Split)>> {
        let mut all = Vec::new();
        for source in &mut self.0 {
            let splits = source.call(|planner, _| planner.partitions())?;
            source.endless = partition_names(&splits);
            all.extend(splits.into_iter().flatten().map(|split| (source.step, split)));
        }
        Ok(all)
    }

    pub fn partitions_changed(&mut self) -> Result<bool> {
        for source in self.0.iter_mut().filter(|source| source.endless.is_some()) {
            if partition_names(&source.call(|planner, _| planner.partitions())?) != source.endless {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn lag(&self, step: usize) -> Option<u64> {
        self.0.iter().find(|source| source.step == step)?.planner.lag()
    }

    pub fn poll_after(&self) -> Option<Duration> {
        let polled = self.0.iter().filter(|source| source.endless.is_none());
        polled.filter_map(|source| source.planner.poll_after()).min()
    }

    pub fn offsets(&mut self) -> Result<Offsets> {
        let offset = |source: &mut BoundSource| {
            Ok((source.id.clone(), source.call(|planner, _| planner.offset())?))
        };
        self.0.iter_mut().map(offset).collect()
    }

    /// The changes to the ledgers since the last call.
    pub fn save(&mut self) -> Result<Vec<u8>> {
        let mut delta = Vec::new();
        for source in &mut self.0 {
            let table = source.table();
            ledger_table(&mut source.ledger).save(&table, &mut delta)?;
        }
        Ok(delta)
    }

    pub fn committed(&mut self, offsets: &Offsets) -> Result<()> {
        self.0.iter_mut().try_for_each(|source| {
            let offset = &offsets[&source.id];
            source.call(|planner, _| planner.committed(offset))
        })
    }
}
