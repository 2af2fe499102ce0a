//! Decides when a continuous query closes a tick, polls its sources, commits and sleeps.
//!
//! [`Machine::step`] takes what came of its last [`Action`], with the time, and gives the next.
//!
//! ```text
//!                         +--> EndingEpoch ----------+
//!                         |                          v
//! Starting --> Flowing ---+--> Pausing --> Paused --> Flowing
//!    ^                    |
//!    |                    +--> Finishing --> LastTickClosed --> the end
//!    +--------- if partitions have changed ------+
//! ```
//!
//! In a stateless query rows leave at once, and ticks do little but end epochs. Where rows wait for
//! the end of their tick, it is closed [`SHORTEST_TICK`] after it opened, or as soon after that as
//! it has any.
//!
//! Only a slow sink pauses the readers. An immediate one does so by holding up its worker. A staged
//! one holds up the commit, and the next epoch, once it is overdue and large, waits with no tick open.
//!
//! It guarantees that:
//! - every tick is in exactly one epoch, and every epoch that ends is committed, in order;
//! - an epoch ends only when all planned splits are in its ticks, and none are planned until its
//!   commit has begun, so the sources' offsets say exactly what it has read;
//! - at most one commit is in flight, and at most [`MAX_UNREPORTED`] closed ticks are unreported;
//! - it never sleeps past something that is due, and always sleeps between two rounds of work, so
//!   that messages are handled however busy it is.

use std::time::{Duration, Instant};

use penstock_core::time::Timestamp;

use crate::execution::run::Wakeup;
use crate::trigger::next_multiple;

/// A tick costs every worker some wake-ups, so one is not closed for its rows' sake sooner than this.
pub(super) const SHORTEST_TICK: Duration = Duration::from_millis(1);

/// However short the interval, an idle query wakes to look for new partitions no more often than this.
pub(super) const SHORTEST_IDLE_EPOCH: Duration = Duration::from_millis(100);

/// How many rows an overdue epoch may stage while the one before it is still being published.
pub(super) const MAX_OVERDUE_ROWS: u64 = 64 * 1024;

/// How many closed ticks may be unreported, which bounds the rows that are on their way. With two, a
/// worker reads for one while it waits for the others' share of the other. More would add latency.
pub(super) const MAX_UNREPORTED: usize = 2;

/// What stays the same throughout a run.
#[derive(Clone, Copy, Debug)]
pub(super) struct Config {
    /// An epoch ends at each multiple of this.
    pub interval: Duration,
    /// Rows wait for the end of their tick, as they do at an exchange.
    pub buffers_rows: bool,
    /// Some sink's rows wait for their commit.
    pub stages_rows: bool,
    /// How often to look for silence, if a watermark has `idle after`.
    pub idle_check_interval: Option<Duration>,
}

/// The time by both clocks. They differ under a clock that is moved by hand.
#[derive(Clone, Copy, Debug)]
pub(super) struct Now {
    /// Paces ticks and polls, which must go on while a manual clock stands still.
    pub real: Instant,
    /// Paces what users can set: epochs, timers and idle watermarks.
    pub steady: Timestamp,
}

/// What the other parts of the run know now.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Facts {
    /// The query has been asked to stop or to drain.
    pub is_ending: bool,
    /// The newest catch-up request that has not been answered.
    pub catch_up: Option<u64>,
    /// Splits of a polled batch need more ticks than those opened so far.
    pub has_pending_splits: bool,
    /// A polled batch has not been reported in full.
    pub is_reading_batch: bool,
    /// A timer or a watermark needs a tick to be closed, even one without rows.
    pub has_due_work: bool,
    /// When the first processing-time timer is due, by the steady clock.
    pub next_timer: Option<Timestamp>,
    /// The rows that the current epoch's reported ticks have staged.
    pub staged_rows: u64,
}

/// What the driver is to do. Each is answered with [`Event::Done`], unless it names another event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// Take the sources' endless splits, from their current offsets.
    OpenReaders,
    /// Answered with [`Event::Opened`].
    OpenTick,
    CloseTick {
        ends_epoch: bool,
    },
    /// Ask the polled sources for a batch. Answered with [`Event::FoundBatch`] or [`Event::FoundNothing`].
    Poll,
    /// Look for new partitions and new versions of tables. Answered with [`Event::Checked`].
    CheckForChanges,
    /// Say that there is nothing to commit, and answer the catch-up request `met`.
    ReportIdle {
        met: Option<u64>,
    },
    /// Start the commit of the epoch whose last tick has just been reported.
    Commit,
    /// Sleep until a message comes or either clock reaches its deadline. Answered with [`Event::Woke`].
    Wait {
        real: Option<Instant>,
        steady: Option<Timestamp>,
    },
}

const WAIT_FOR_MESSAGE: Action = Action::Wait { real: None, steady: None };

/// What came of an [`Action`].
#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    Done,
    Opened {
        number: u64,
        /// It has splits of a polled batch.
        reads_batch: bool,
        /// It has a new watermark that affects the state, which it will act on when it closes.
        moves_watermark: bool,
    },
    FoundBatch,
    /// `poll_after` is `None` if the sources will ring the alarm when they have input.
    FoundNothing {
        poll_after: Option<Duration>,
    },
    Checked(Changed),
    Woke(Wakeup),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Changed {
    Nothing,
    /// A table has a new version. An epoch has one version, so the current one must end.
    Tables,
    /// The endless splits must be opened anew, which is done between two epochs.
    Partitions,
}

#[derive(Clone, Copy, Debug)]
enum State {
    /// The readers are to be opened.
    Starting,
    /// The usual state: rows flow, and ticks and epochs are ended as they fall due.
    Flowing,
    /// The open tick is to be the last of its epoch, as soon as it may be closed.
    EndingEpoch,
    /// The sinks are behind. The open tick is closed as soon as it may be, and no other is opened.
    Pausing,
    /// No tick is open, so nothing is read, until the commit in flight is done.
    Paused,
    /// What has been planned is read, and then the epoch is ended, with no tick after it.
    Finishing(Then),
    /// That epoch's last tick has been closed, and its commit is yet to begin.
    LastTickClosed(Then),
}

/// What follows [`State::LastTickClosed`].
#[derive(Clone, Copy, Debug)]
enum Then {
    ReopenReaders,
    End,
}

/// How far the epoch before the current one has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum PreviousEpoch {
    /// Its last tick has been closed, and not reported.
    Ended,
    Committing,
    Committed,
}

#[derive(Clone, Copy, Debug)]
struct OpenTick {
    number: u64,
    opened_at: Instant,
    /// It has splits of a polled batch, and so is closed at once: the workers finish those anyway.
    reads_batch: bool,
    /// It has rows or a new watermark, so closing it may bring results.
    has_news: bool,
}

/// When the polled sources are next asked for a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum NextPoll {
    Due,
    /// It becomes due only at a wake-up, so a source that is always ready cannot keep messages waiting.
    At(Instant),
    OnAlarm,
}

/// A catch-up request, and the evidence so far that all input from before it has been read.
#[derive(Clone, Copy, Debug)]
struct CatchUp {
    request: u64,
    /// The first tick that was opened after the request. Earlier ones prove nothing.
    first_tick: u64,
    /// The last tick reported is such a tick, and was empty.
    readers_are_empty: bool,
    /// The last poll came after the request, and found nothing.
    poll_was_empty: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Machine {
    config: Config,
    state: State,
    /// When it last woke. What is due is judged by this and not by a later time, so a round of work
    /// always ends, and a manual clock that jumps during one ends the sleep after it.
    woke_at: Now,
    open_tick: Option<OpenTick>,
    /// How many ticks have been closed and not reported.
    unreported: usize,
    last_closed_at: Timestamp,
    /// When the current epoch is to end.
    epoch_due: Timestamp,
    /// The current epoch has something to commit.
    epoch_has_changes: bool,
    previous_epoch: PreviousEpoch,
    next_poll: NextPoll,
    catch_up: Option<CatchUp>,
}

impl Machine {
    pub fn new(mut config: Config, now: Now) -> Self {
        config.interval = config.interval.max(SHORTEST_TICK);
        Self {
            config,
            state: State::Starting,
            woke_at: now,
            open_tick: None,
            unreported: 0,
            last_closed_at: Timestamp::MIN,
            epoch_due: next_multiple(now.steady, config.interval),
            epoch_has_changes: false,
            previous_epoch: PreviousEpoch::Committed,
            next_poll: NextPoll::Due,
            catch_up: None,
        }
    }

    /// Gives the next action, or `None` once the query is ending and its last commit has begun.
    /// The first call takes [`Event::Done`].
    pub fn step(&mut self, event: Event, now: Now, facts: &Facts) -> Option<Action> {
        self.take_in(event, now, facts).or_else(|| self.next_action(facts))
    }

    /// Notes an event, and gives the action that must follow it at once, if there is one.
    fn take_in(&mut self, event: Event, now: Now, facts: &Facts) -> Option<Action> {
        match event {
            Event::Done => {}
            Event::Opened { number, reads_batch, moves_watermark: has_news } => {
                self.open_tick =
                    Some(OpenTick { number, opened_at: now.real, reads_batch, has_news });
            }
            Event::FoundBatch => {
                self.epoch_has_changes = true;
                self.polled(NextPoll::At(now.real), false);
            }
            Event::FoundNothing { poll_after } => {
                let next = poll_after.map(|after| NextPoll::At(now.real + after));
                self.polled(next.unwrap_or(NextPoll::OnAlarm), true);
            }
            Event::Checked(changed) => return self.checked(changed, now, facts),
            Event::Woke(wakeup) => return self.woke(wakeup, now),
        }
        None
    }

    fn polled(&mut self, next: NextPoll, was_empty: bool) {
        self.next_poll = next;
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.poll_was_empty = was_empty;
        }
    }

    /// The epoch is due or a request is met. The epoch ends now, unless it has nothing to commit.
    fn checked(&mut self, changed: Changed, now: Now, facts: &Facts) -> Option<Action> {
        self.epoch_due = next_multiple(now.steady, self.config.interval);
        match changed {
            Changed::Partitions => self.state = State::Finishing(Then::ReopenReaders),
            Changed::Nothing if !self.epoch_has_changes => {
                let is_caught_up = self.is_caught_up(facts);
                let met = self.catch_up.take_if(|_| is_caught_up).map(|met| met.request);
                return Some(Action::ReportIdle { met });
            }
            Changed::Nothing | Changed::Tables => self.state = State::EndingEpoch,
        }
        None
    }

    fn woke(&mut self, wakeup: Wakeup, now: Now) -> Option<Action> {
        self.woke_at = now;
        if matches!(self.next_poll, NextPoll::At(due) if due <= now.real) {
            self.next_poll = NextPoll::Due;
        }
        match wakeup {
            Wakeup::Alarm => self.next_poll = NextPoll::Due,
            // If the tick has been closed since, its report will tell of its rows.
            Wakeup::FirstRows { tick } => {
                if let Some(open) = self.open_tick.as_mut().filter(|open| open.number == tick) {
                    open.has_news = true;
                    self.epoch_has_changes = true;
                }
            }
            Wakeup::Reported(tick) => {
                self.unreported -= 1;
                if let Some(catch_up) = &mut self.catch_up {
                    catch_up.readers_are_empty =
                        tick.was_empty && tick.number >= catch_up.first_tick;
                }
                // Ticks are reported in order, so until an ended epoch's last, they are that epoch's.
                if self.previous_epoch != PreviousEpoch::Ended {
                    self.epoch_has_changes |= !tick.was_empty;
                } else if tick.ends_epoch {
                    self.previous_epoch = PreviousEpoch::Committing;
                    return Some(Action::Commit);
                }
            }
            Wakeup::Committed => self.previous_epoch = PreviousEpoch::Committed,
            Wakeup::Other => {}
        }
        None
    }

    fn next_action(&mut self, facts: &Facts) -> Option<Action> {
        let action = match (self.state, self.open_tick) {
            (State::Starting, _) => {
                // What the old readers have shown says nothing of new partitions.
                self.catch_up = None;
                self.state = State::Flowing;
                Action::OpenReaders
            }
            (State::Paused, _) if self.previous_epoch == PreviousEpoch::Committing => {
                WAIT_FOR_MESSAGE
            }
            (State::Paused, _) => return self.enter(State::Flowing, facts),
            (State::LastTickClosed(_), _) if self.previous_epoch == PreviousEpoch::Ended => {
                WAIT_FOR_MESSAGE
            }
            (State::LastTickClosed(Then::ReopenReaders), _) => {
                return self.enter(State::Starting, facts);
            }
            (State::LastTickClosed(Then::End), _) => return None,

            // In all the other states a tick is open.
            (_, None) => Action::OpenTick,
            (State::Flowing, _) if facts.is_ending => {
                return self.enter(State::Finishing(Then::End), facts);
            }
            (State::Flowing, _) if self.must_pause(facts) => {
                return self.enter(State::Pausing, facts);
            }
            (State::Flowing, Some(open)) => self.flow(open, facts),

            // The rest have only to close it.
            _ if self.unreported == MAX_UNREPORTED => WAIT_FOR_MESSAGE,
            (State::EndingEpoch, _) => {
                self.state = State::Flowing;
                self.end_epoch()
            }
            (State::Pausing, _) => {
                self.state = State::Paused;
                self.close_tick(false)
            }
            (State::Finishing(_), _) if facts.has_pending_splits => self.close_tick(false),
            (State::Finishing(_), _) if self.previous_epoch != PreviousEpoch::Committed => {
                WAIT_FOR_MESSAGE
            }
            (State::Finishing(then), _) => {
                self.state = State::LastTickClosed(then);
                self.end_epoch()
            }
        };
        Some(action)
    }

    fn enter(&mut self, state: State, facts: &Facts) -> Option<Action> {
        self.state = state;
        self.next_action(facts)
    }

    /// The most urgent thing to do in [`State::Flowing`].
    fn flow(&mut self, open: OpenTick, facts: &Facts) -> Action {
        if let (None, Some(request)) = (self.catch_up, facts.catch_up) {
            self.catch_up = Some(CatchUp {
                request,
                first_tick: open.number + 1,
                readers_are_empty: false,
                poll_was_empty: false,
            });
            self.next_poll = NextPoll::Due;
        }
        let may_end_epoch =
            self.offsets_match_ticks(facts) && self.previous_epoch == PreviousEpoch::Committed;
        // An epoch that is due goes before a poll, or it would have to wait for another whole batch.
        let must_end_epoch = may_end_epoch && self.is_epoch_due() && self.epoch_has_changes;
        if self.next_poll == NextPoll::Due && self.may_poll(facts) && !must_end_epoch {
            return Action::Poll;
        }
        if may_end_epoch && (self.is_epoch_due() || self.is_caught_up(facts)) {
            return Action::CheckForChanges;
        }
        let has_batch = open.reads_batch || facts.has_pending_splits;
        let close_at = self.wants_to_close(open, facts).then(|| open.opened_at + SHORTEST_TICK);
        let is_time = has_batch || close_at.is_some_and(|at| at <= self.woke_at.real);
        let may_close = self.unreported < MAX_UNREPORTED;
        if is_time && may_close {
            // What a timer or a watermark does to the state must be committed, even if no row leaves.
            self.epoch_has_changes |= self.unreported == 0 && facts.has_due_work;
            return self.close_tick(false);
        }
        self.sleep(close_at.filter(|_| may_close), facts)
    }

    /// Whether there is a reason to close the open tick, apart from a polled batch.
    fn wants_to_close(&self, open: OpenTick, facts: &Facts) -> bool {
        // A sink that is behind needs ticks too, since only a report says how much has been staged.
        let for_rows = open.has_news && (self.config.buffers_rows || self.are_sinks_behind());
        // Only an empty tick shows that the readers have nothing, and are not merely held up.
        // A catch-up request waits for one, and idle watermarks move by them.
        let for_evidence = self.catch_up.is_some() && !self.is_caught_up(facts)
            || self.next_idle_check().is_some_and(|due| due <= self.woke_at.steady);
        // An unreported tick may already have done the work, or brought the evidence.
        for_rows || self.unreported == 0 && (facts.has_due_work || for_evidence)
    }

    /// Sleeps until the first thing that time alone makes due. What is held up by a report or a
    /// commit needs no deadline, since that comes as a message.
    fn sleep(&self, close_at: Option<Instant>, facts: &Facts) -> Action {
        let poll_at = match self.next_poll {
            NextPoll::At(at) if self.may_poll(facts) => Some(at),
            _ => None,
        };
        let epoch_at = if self.is_epoch_due() {
            None
        } else if self.epoch_has_changes {
            Some(self.epoch_due)
        } else {
            Some(self.epoch_due.max(self.woke_at.steady + SHORTEST_IDLE_EPOCH))
        };
        // These two only give a reason to close the tick.
        let needs_reason = self.unreported == 0 && close_at.is_none();
        let reasons = [self.next_idle_check(), facts.next_timer].into_iter().flatten();
        Action::Wait {
            real: close_at.into_iter().chain(poll_at).min(),
            steady: reasons.filter(|_| needs_reason).chain(epoch_at).min(),
        }
    }

    fn close_tick(&mut self, ends_epoch: bool) -> Action {
        self.open_tick = None;
        self.unreported += 1;
        self.last_closed_at = self.woke_at.steady;
        Action::CloseTick { ends_epoch }
    }

    fn end_epoch(&mut self) -> Action {
        self.previous_epoch = PreviousEpoch::Ended;
        self.epoch_has_changes = false;
        self.close_tick(true)
    }

    fn is_epoch_due(&self) -> bool {
        self.woke_at.steady >= self.epoch_due
    }

    fn next_idle_check(&self) -> Option<Timestamp> {
        self.config.idle_check_interval.map(|interval| self.last_closed_at + interval)
    }

    /// Whether the sources' offsets say exactly what the ticks opened so far read, and no ended
    /// epoch has yet to take them for its commit.
    fn offsets_match_ticks(&self, facts: &Facts) -> bool {
        self.previous_epoch != PreviousEpoch::Ended && !facts.has_pending_splits
    }

    /// A batch is planned only once the last has been reported, since a watermark moves only between them.
    fn may_poll(&self, facts: &Facts) -> bool {
        self.offsets_match_ticks(facts) && !facts.is_reading_batch
    }

    /// Whether the epoch is overdue, and stages rows while the one before it is being published.
    fn are_sinks_behind(&self) -> bool {
        self.config.stages_rows
            && self.previous_epoch == PreviousEpoch::Committing
            && self.is_epoch_due()
    }

    fn must_pause(&self, facts: &Facts) -> bool {
        self.are_sinks_behind()
            && !facts.has_pending_splits
            && facts.staged_rows >= MAX_OVERDUE_ROWS
    }

    /// Whether all input from before the catch-up request has been read and acted on. It may
    /// still have to be committed.
    fn is_caught_up(&self, facts: &Facts) -> bool {
        let holds_results =
            self.config.buffers_rows && self.open_tick.is_some_and(|open| open.has_news);
        self.catch_up.is_some_and(|seen| seen.readers_are_empty && seen.poll_was_empty)
            && !holds_results
            && !facts.has_due_work
    }
}
