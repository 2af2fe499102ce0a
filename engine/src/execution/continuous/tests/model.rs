//! A run with no threads: sources, workers, a commit thread and clocks that move when a test says so.

use std::collections::{BTreeSet, VecDeque};
use std::mem::take;
use std::time::{Duration, Instant};

use penstock_core::time::{Timestamp, hours, micros};

use crate::execution::continuous::machine::{
    Action, Changed, Config, Event, Facts, MAX_UNREPORTED, Machine, Now, SHORTEST_IDLE_EPOCH,
};
use crate::execution::run::{TickSummary, Wakeup};

/// Some rows that were added together. The id counts the additions.
#[derive(Clone, Copy)]
struct Input {
    id: usize,
    rows: u64,
}

struct Tick {
    number: u64,
    epoch: u64,
    read: Vec<Input>,
    reads_batch: bool,
    end: Option<TickEnd>,
    /// The workers have finished it, and its report is on its way.
    is_finished: bool,
}

#[derive(Clone, Copy)]
struct TickEnd {
    closed_at: Timestamp,
    ends_epoch: bool,
}

#[derive(Default)]
struct Sources {
    /// How many inputs have been added.
    added: usize,
    /// What the endless readers have not read.
    unread: Vec<Input>,
    /// What is in a partition that has no reader yet.
    in_new_partition: Vec<Input>,
    /// The polled source's batches. Each input takes a tick.
    batches: VecDeque<Vec<Input>>,
    /// The part of a planned batch that is in no tick yet.
    planned: VecDeque<Input>,
    has_new_table: bool,
}

#[derive(Default)]
struct Epochs {
    /// The epoch of the ticks that are opened now.
    current: u64,
    /// What the ticks reported since the last commit began have read.
    reported: Vec<Input>,
    /// The epoch whose last tick has just been reported.
    complete: Option<u64>,
    /// How many commits have begun.
    begun: u64,
    committing: Option<Vec<Input>>,
    committed: BTreeSet<usize>,
}

pub struct Model {
    machine: Machine,
    pub now: Now,
    /// The deadlines of the machine's sleep, or `None` once it has ended.
    sleep: Option<(Option<Instant>, Option<Timestamp>)>,
    /// What it has done since [`Model::actions`] was last called, apart from sleeping.
    actions: Vec<Action>,
    sources: Sources,
    pub poll_after: Option<Duration>,
    /// The ticks that have not been reported, oldest first.
    ticks: VecDeque<Tick>,
    opened: u64,
    epochs: Epochs,
    pub timer: Option<Timestamp>,
    /// Rows move the watermark, and `watermark_moved` until a tick is opened with it.
    pub has_watermark: bool,
    watermark_moved: bool,
    is_ending: bool,
    /// For each catch-up request, how many inputs had been added before it.
    requests: Vec<usize>,
    answered: u64,
}

impl Model {
    /// A query that has started and gone to sleep. The steady clock is at zero.
    pub fn start(config: Config) -> Self {
        let now = Now { real: Instant::now(), steady: Timestamp::EPOCH };
        let mut model = Self {
            machine: Machine::new(config, now),
            now,
            sleep: None,
            actions: Vec::new(),
            sources: Sources::default(),
            poll_after: None,
            ticks: VecDeque::new(),
            opened: 0,
            epochs: Epochs::default(),
            timer: None,
            has_watermark: false,
            watermark_moved: false,
            is_ending: false,
            requests: Vec::new(),
            answered: 0,
        };
        model.run(Event::Done);
        model
    }

    pub fn actions(&mut self) -> Vec<Action> {
        take(&mut self.actions)
    }

    pub fn has_ended(&self) -> bool {
        self.sleep.is_none()
    }

    pub fn has_open_tick(&self) -> bool {
        self.ticks.back().is_some_and(|tick| tick.end.is_none())
    }

    pub fn has_open_request(&self) -> bool {
        self.answered < self.requests.len() as u64
    }

    pub fn is_all_committed(&self) -> bool {
        self.epochs.committed.len() == self.sources.added
    }

    fn input(&mut self, rows: u64) -> Input {
        self.sources.added += 1;
        Input { id: self.sources.added - 1, rows }
    }

    /// Gives the endless source rows, which no worker has noticed yet.
    pub fn add_unread(&mut self, rows: u64) {
        let input = self.input(rows);
        self.sources.unread.push(input);
    }

    /// Gives the endless source rows, which a worker reads at once.
    pub fn add_rows(&mut self, rows: u64) {
        self.add_unread(rows);
        self.read(self.ticks.len().saturating_sub(1));
    }

    /// A worker reads the endless source in the `at`th of the unreported ticks.
    pub fn read(&mut self, at: usize) {
        let Some(tick) = self.ticks.get_mut(at).filter(|tick| !tick.is_finished) else { return };
        if !self.sources.unread.is_empty() {
            tick.read.append(&mut self.sources.unread);
            let tick = tick.number;
            self.wake(Wakeup::FirstRows { tick });
        }
    }

    /// Gives the polled source a batch that takes so many ticks.
    pub fn add_batch(&mut self, ticks: usize) {
        let batch = (0..ticks).map(|_| self.input(1)).collect();
        self.sources.batches.push_back(batch);
        if self.poll_after.is_none() {
            self.wake(Wakeup::Alarm);
        }
    }

    /// Adds a partition with a row in it.
    pub fn add_partition(&mut self) {
        let input = self.input(1);
        self.sources.in_new_partition.push(input);
    }

    pub fn refresh_table(&mut self) {
        self.sources.has_new_table = true;
    }

    pub fn request_catch_up(&mut self) {
        self.requests.push(self.sources.added);
        self.wake(Wakeup::Alarm);
    }

    /// Asks for a stop or a drain, which are the same to the machine.
    pub fn request_end(&mut self) {
        self.is_ending = true;
        self.wake(Wakeup::Alarm);
    }

    /// The workers finish the ticks that have been closed, but the machine does not hear of it yet.
    pub fn finish_ticks(&mut self) {
        for tick in self.ticks.iter_mut().filter(|tick| tick.end.is_some() && !tick.is_finished) {
            // Every reader is asked at least once in a tick.
            tick.read.append(&mut self.sources.unread);
            tick.is_finished = true;
        }
    }

    /// The oldest tick is reported, if it has been closed. Says whether it was.
    pub fn report(&mut self) -> bool {
        self.finish_ticks();
        let Some(mut tick) = self.ticks.pop_front_if(|tick| tick.end.is_some()) else {
            return false;
        };
        let TickEnd { closed_at, ends_epoch } = tick.end.unwrap();
        assert_eq!(tick.epoch, self.epochs.begun, "a tick's rows would go to another epoch");
        let was_empty = tick.read.is_empty();
        self.watermark_moved |= self.has_watermark && !was_empty;
        self.timer.take_if(|due| *due <= closed_at);
        self.epochs.reported.append(&mut tick.read);
        self.epochs.complete = ends_epoch.then_some(tick.epoch);
        let number = tick.number;
        self.wake(Wakeup::Reported(TickSummary { number, ends_epoch, closed_at, was_empty }));
        assert_eq!(self.epochs.complete, None, "a complete epoch was not committed at once");
        true
    }

    /// The commit thread finishes its commit, if it has one. Says whether it did.
    pub fn finish_commit(&mut self) -> bool {
        let Some(inputs) = self.epochs.committing.take() else { return false };
        for input in inputs {
            assert!(self.epochs.committed.insert(input.id), "rows were committed twice");
        }
        self.wake(Wakeup::Committed);
        true
    }

    /// The workers and the commit thread do all that they can, in no time.
    pub fn settle(&mut self) {
        let settled = (0..1000).any(|_| !self.report() && !self.finish_commit());
        assert!(settled, "ticks or commits follow one another without end");
    }

    /// Moves the clocks, and wakes the machine only if it has asked to be woken by then.
    pub fn advance_clocks(&mut self, real: Duration, steady: Duration) {
        self.now = Now { real: self.now.real + real, steady: self.now.steady + steady };
        if let Some((real, steady)) = self.sleep
            && (real.is_some_and(|at| at <= self.now.real)
                || steady.is_some_and(|at| at <= self.now.steady))
        {
            self.wake(Wakeup::Other);
        }
    }

    pub fn advance(&mut self, by: Duration) {
        self.advance_clocks(by, by);
    }

    pub fn wake(&mut self, wakeup: Wakeup) {
        if !self.has_ended() {
            self.run(Event::Woke(wakeup));
        }
    }

    fn facts(&self, now: Now) -> Facts {
        let has_pending_splits = !self.sources.planned.is_empty();
        Facts {
            is_ending: self.is_ending,
            catch_up: self.has_open_request().then_some(self.requests.len() as u64),
            has_pending_splits,
            is_reading_batch: has_pending_splits || self.ticks.iter().any(|tick| tick.reads_batch),
            has_due_work: self.watermark_moved || self.timer.is_some_and(|due| due <= now.steady),
            next_timer: self.timer,
            staged_rows: self.epochs.reported.iter().map(|input| input.rows).sum(),
        }
    }

    /// Does what the driver does, until the machine sleeps or ends.
    fn run(&mut self, mut event: Event) {
        for _ in 0..50 {
            match self.machine.step(event, self.now, &self.facts(self.now)) {
                Some(Action::Wait { real, steady }) => {
                    self.sleep = Some((real, steady));
                    return self.check_sleep(real, steady);
                }
                Some(action) => {
                    self.actions.push(action);
                    event = self.perform(action);
                }
                None => {
                    assert!(self.is_ending, "it ended without being asked to");
                    assert!(self.ticks.is_empty() && self.sources.planned.is_empty());
                    assert!(self.epochs.reported.is_empty(), "it left rows out of every commit");
                    self.sleep = None;
                    return;
                }
            }
        }
        panic!("it does not sleep: {:?}", self.actions);
    }

    /// Fails if a copy of the machine that is woken just before its deadlines finds anything to do.
    fn check_sleep(&self, real: Option<Instant>, steady: Option<Timestamp>) {
        let just_before = Now {
            real: real.map_or(self.now.real + hours(1), |at| at - micros(1)),
            steady: steady.map_or(self.now.steady + hours(1), |at| at - micros(1)),
        };
        if just_before.real < self.now.real || just_before.steady < self.now.steady {
            return;
        }
        let facts = self.facts(just_before);
        match self.machine.clone().step(Event::Woke(Wakeup::Other), just_before, &facts) {
            Some(Action::Wait { .. }) => {}
            // An epoch with nothing to commit may be looked at late.
            Some(Action::CheckForChanges) if self.epochs.reported.is_empty() => {
                assert!(just_before.steady < self.now.steady + SHORTEST_IDLE_EPOCH);
            }
            due => panic!("it would sleep past {due:?}: {:#?}", self.machine),
        }
    }

    fn perform(&mut self, action: Action) -> Event {
        let has_ended_epoch = self.epochs.begun < self.epochs.current;
        match action {
            Action::OpenReaders => {
                assert!(self.ticks.is_empty() && !has_ended_epoch, "the offsets are not final");
                self.sources.unread.append(&mut self.sources.in_new_partition);
            }
            Action::OpenTick => return self.open_tick(),
            Action::CloseTick { ends_epoch } => self.close_tick(ends_epoch),
            Action::Poll => {
                assert!(!has_ended_epoch, "the offsets would run ahead of an epoch's rows");
                assert!(!self.facts(self.now).is_reading_batch, "two batches are read at once");
                let Some(batch) = self.sources.batches.pop_front() else {
                    return Event::FoundNothing { poll_after: self.poll_after };
                };
                self.sources.planned = batch.into();
                return Event::FoundBatch;
            }
            Action::CheckForChanges if !self.sources.in_new_partition.is_empty() => {
                return Event::Checked(Changed::Partitions);
            }
            Action::CheckForChanges if take(&mut self.sources.has_new_table) => {
                return Event::Checked(Changed::Tables);
            }
            Action::CheckForChanges => return Event::Checked(Changed::Nothing),
            Action::ReportIdle { met: None } => assert!(self.epochs.committing.is_none()),
            Action::ReportIdle { met: Some(request) } => {
                let mut before = 0..self.requests[request as usize - 1];
                assert!(before.all(|id| self.epochs.committed.contains(&id)), "answered too soon");
                self.answered = request;
            }
            Action::Commit => {
                assert_eq!(self.epochs.complete.take(), Some(self.epochs.begun));
                assert!(self.epochs.committing.is_none(), "two commits are in flight");
                self.epochs.committing = Some(take(&mut self.epochs.reported));
                self.epochs.begun += 1;
            }
            Action::Wait { .. } => unreachable!("`run` sleeps"),
        }
        Event::Done
    }

    fn open_tick(&mut self) -> Event {
        assert!(!self.has_open_tick(), "two ticks are open");
        let read = Vec::from_iter(self.sources.planned.pop_front());
        let (number, reads_batch) = (self.opened, !read.is_empty());
        self.opened += 1;
        self.ticks.push_back(Tick {
            number,
            epoch: self.epochs.current,
            read,
            reads_batch,
            end: None,
            is_finished: false,
        });
        Event::Opened { number, reads_batch, moves_watermark: take(&mut self.watermark_moved) }
    }

    fn close_tick(&mut self, ends_epoch: bool) {
        assert!(self.has_open_tick(), "no tick is open");
        assert!(self.ticks.len() <= MAX_UNREPORTED, "too many ticks are unreported");
        self.ticks.back_mut().unwrap().end =
            Some(TickEnd { closed_at: self.now.steady, ends_epoch });
        if ends_epoch {
            assert!(self.sources.planned.is_empty(), "the offsets are ahead of the epoch's rows");
            self.epochs.current += 1;
        }
    }
}
