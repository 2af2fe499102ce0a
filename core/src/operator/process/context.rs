use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::marker::PhantomData;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::collections::Bytes;
use super::{ListState, MapState, Process, UsesClock, UsesEventTime};
use crate::chunk::{Rows, Stamp};
use crate::codec::{OwnedKey, decode_key};
use crate::record::Data;
use crate::time::{Timestamp, to_micros};

/// Everything that is kept for one key.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Kept<S: Default> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<S>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub maps: BTreeMap<String, BTreeMap<Bytes, Bytes>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub lists: BTreeMap<String, VecDeque<Bytes>>,
    #[serde(skip_serializing_if = "Schedule::is_empty")]
    pub event: Schedule,
    #[serde(skip_serializing_if = "Schedule::is_empty")]
    pub clock: Schedule,
}

/// Timers, and the time at which the key expires, by the watermark or by the clock.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Schedule(pub BTreeSet<i64>, pub Option<i64>);

impl Schedule {
    fn is_empty(&self) -> bool {
        self.next().is_none()
    }

    pub fn next(&self) -> Option<i64> {
        self.0.first().copied().into_iter().chain(self.1).min()
    }
}

impl<S: Default> Kept<S> {
    /// Drops empty collections, and says whether nothing is left.
    pub fn tidy(&mut self) -> bool {
        self.maps.retain(|_, map| !map.is_empty());
        self.lists.retain(|_, list| !list.is_empty());
        let timers = !self.event.0.is_empty() || !self.clock.0.is_empty();
        self.value.is_none() && self.maps.is_empty() && self.lists.is_empty() && !timers
    }
}

/// One key's state and timers, and the way to emit rows, during a call of a [`Process`].
pub struct Context<'a, P: Process> {
    pub(super) key_bytes: &'a [u8],
    pub(super) key: OnceCell<P::Key>,
    pub(super) kept: &'a mut Kept<P::State>,
    pub(super) stamp: Stamp,
    pub(super) watermark: i64,
    pub(super) now: i64,
    pub(super) out: RefCell<&'a mut Rows<P::Out>>,
}

opaque_debug!(Context<'a, P> where P: Process);

fn named<'a, C: Default>(all: &'a mut BTreeMap<String, C>, name: &str) -> &'a mut C {
    if !all.contains_key(name) {
        all.insert(name.to_owned(), C::default());
    }
    all.get_mut(name).expect("it was just inserted")
}

impl<P: Process> Context<'_, P> {
    /// The key.
    pub fn key(&self) -> &P::Key {
        self.key.get_or_init(|| decode_key(self.key_bytes).expect("a key reads as it was written"))
    }

    /// The key's value, which starts as its `Default`.
    pub fn state(&mut self) -> &mut P::State {
        self.kept.value.get_or_insert_default()
    }

    /// The key's map of this name, which starts empty.
    pub fn map<K: OwnedKey, V: Data>(&mut self, name: &str) -> MapState<'_, K, V> {
        MapState(named(&mut self.kept.maps, name), PhantomData)
    }

    /// The key's list of this name, which starts empty.
    pub fn list<T: Data>(&mut self, name: &str) -> ListState<'_, T> {
        ListState(named(&mut self.kept.lists, name), PhantomData)
    }

    /// Forgets the key: its value, maps, lists, timers and expiry.
    pub fn clear(&mut self) {
        *self.kept = Kept::default();
    }

    /// Emits a row, with [`Context::event_time`] as its time.
    pub fn emit(&self, row: P::Out) {
        self.out.borrow_mut().push((self.stamp, row));
    }

    /// The time of the row, or the greatest of the batch's rows, or that of the event-time timer,
    /// or for a clock timer the watermark. Without event time it is [`Timestamp::MIN`].
    pub fn event_time(&self) -> Timestamp {
        Timestamp::from_micros(self.stamp.time)
    }

    /// The watermark, or [`Timestamp::MIN`] while there is none.
    pub fn watermark(&self) -> Timestamp {
        Timestamp::from_micros(self.watermark)
    }

    /// The time by the session's clock.
    pub fn now(&self) -> Timestamp {
        Timestamp::from_micros(self.now)
    }

    /// Sets a timer that fires once the watermark is past `time`. A key has one timer for each time.
    pub fn set_timer<T: UsesEventTime>(&mut self, time: Timestamp)
    where
        P: Process<Timers = T>,
    {
        self.kept.event.0.insert(time.as_micros());
    }

    /// Sets a timer that fires once the clock reaches `time`, with or without input.
    pub fn set_clock_timer<T: UsesClock>(&mut self, time: Timestamp)
    where
        P: Process<Timers = T>,
    {
        self.kept.clock.0.insert(time.as_micros());
    }

    /// Cancels the event-time timer for `time`, if there is one.
    pub fn cancel_timer(&mut self, time: Timestamp) {
        self.kept.event.0.remove(&time.as_micros());
    }

    /// Cancels the clock timer for `time`, if there is one.
    pub fn cancel_clock_timer(&mut self, time: Timestamp) {
        self.kept.clock.0.remove(&time.as_micros());
    }

    /// Cancels all of the key's timers, of both kinds.
    pub fn cancel_timers(&mut self) {
        self.kept.event.0.clear();
        self.kept.clock.0.clear();
    }

    /// Has the key [cleared](Context::clear) this long from now by the clock. It replaces an earlier call.
    pub fn expire_after<T: UsesClock>(&mut self, time_to_live: Duration)
    where
        P: Process<Timers = T>,
    {
        self.kept.clock.1 = Some(self.now.saturating_add(to_micros(time_to_live)));
    }

    /// Has the key [cleared](Context::clear) once the watermark is past `time`. It replaces an earlier call.
    pub fn expire_at<T: UsesEventTime>(&mut self, time: Timestamp)
    where
        P: Process<Timers = T>,
    {
        self.kept.event.1 = Some(time.as_micros());
    }
}
