//! Event time and watermarks.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::Dataset;
use crate::operator::{ArrivalTime, EventTime};
use crate::plan::{Aspect, Body, Kind, Node, TimeEffect, Timing, WatermarkSpec};
use crate::record::Data;
use crate::rules::{CanWatermark, words};
use crate::shape::{
    AfterFinalRows, IntoTimeOrder, NeedsFinalRows, Shape, Timed, Watermarked, WithTime,
};
use crate::time::{FromInstant, Timestamp, show, to_micros};

/// How a watermark follows its rows. A plain `Duration` converts to one.
#[derive(Clone, Copy, Debug)]
pub struct Delay(WatermarkSpec);

impl Delay {
    /// The watermark stays this far behind the greatest event time.
    pub fn new(delay: Duration) -> Self {
        Self(WatermarkSpec { delay: to_micros(delay), idle_after: None, by_clock: false })
    }

    /// Once the stream has been silent for this long, its watermark moves on by the length of the
    /// silence. Time during which the query was down or had a backlog is not silence.
    #[must_use]
    pub fn idle_after(self, silence: Duration) -> Self {
        Self(WatermarkSpec { idle_after: Some(to_micros(silence)), ..self.0 })
    }
}

impl From<Duration> for Delay {
    fn from(delay: Duration) -> Self {
        Self::new(delay)
    }
}

impl<T: Data, S: Shape> Dataset<T, S> {
    /// Sets each row's event time, and promises that rows come at most `delay` out of order.
    /// Windows close, state is forgotten and later rows are late by that promise.
    #[track_caller]
    pub fn watermark<I>(
        self,
        time: impl Fn(&T) -> I + Send + Sync + 'static,
        delay: impl Into<Delay>,
    ) -> Dataset<T, WithTime<S, Watermarked>>
    where
        S::Time: CanWatermark,
        Timestamp: FromInstant<I>,
    {
        let (Delay(spec), time) =
            (delay.into(), move |row: &T| Timestamp::from_instant(&time(row)));
        let node = self.timed_by(Kind::Watermark, TimeEffect::Declare(spec), time);
        Dataset::of(node.with_detail(described(spec)))
    }

    /// Sets each row's event time, with no watermark: windows on it never close.
    #[track_caller]
    pub fn event_time<I>(
        self,
        time: impl Fn(&T) -> I + Send + Sync + 'static,
    ) -> Dataset<T, WithTime<S, Timed>>
    where
        Timestamp: FromInstant<I>,
    {
        let time = move |row: &T| Timestamp::from_instant(&time(row));
        Dataset::of(self.timed_by(Kind::EventTime, TimeEffect::Lose, time))
    }

    /// Gives each row the clock's time as it is read, and a watermark that follows the clock. No row is late.
    /// A row that is read again after a crash gets a later time.
    ///
    /// ```
    /// use penstock::prelude::*;
    /// use penstock::testing::{TestInput, TestQuery};
    ///
    /// let clicks = TestInput::<u8>::new();
    /// let mut test = TestQuery::start(|session| {
    ///     let each_minute = session.read(clicks).arrival_time().window(tumbling(mins(1)));
    ///     let counted = each_minute.agg("n", penstock::aggregate::functions::count(), |_| ());
    ///     Ok(counted.select(|_, _, (n,)| n).write_stream())
    /// })?;
    /// test.add(clicks, [1, 2]);
    /// assert!(test.step()?.is_empty());
    /// test.advance(mins(1));
    /// assert_eq!(test.step()?, [2]);
    /// # Ok::<(), BoxError>(())
    /// ```
    #[track_caller]
    pub fn arrival_time(self) -> Dataset<T, AfterArrivalTime<S>>
    where
        S::Time: CanWatermark,
    {
        Dataset::of(self.by_clock(|_, row| row))
    }

    /// Like [`Dataset::arrival_time`], and puts that time beside each row.
    #[track_caller]
    pub fn with_arrival_time(self) -> Dataset<(Timestamp, T), AfterArrivalTime<S>>
    where
        S::Time: CanWatermark,
    {
        Dataset::of(self.by_clock(|time, row| (time, row)))
    }

    fn by_clock<U: Data>(self, row: fn(Timestamp, T) -> U) -> Node {
        let body = Body::running(move |setup| ArrivalTime {
            row,
            margin: i64::from(setup.boundaries.tie == 0),
            rows: PhantomData,
        });
        let effect =
            TimeEffect::Declare(WatermarkSpec { delay: 0, idle_after: None, by_clock: true });
        let mut node =
            Node::new(Kind::Watermark, vec![self.node], body).with_detail("arrival time");
        node.time = Timing { timed: true, effect };
        node.label.words.insert(Aspect::EventTime, "arrival_time".to_owned());
        node.needing_final_rows(words::<NeedsFinalRows<S, IntoTimeOrder>>())
    }

    fn timed_by(
        self,
        kind: Kind,
        effect: TimeEffect,
        time: impl Fn(&T) -> Timestamp + Send + Sync + 'static,
    ) -> Node {
        let time = Arc::new(time);
        let body = move |is_history| {
            let time = time.clone();
            Body::running(move |setup| {
                let observed = kind == Kind::Watermark && (is_history || !setup.takes_changes);
                EventTime { time: time.clone(), observed, is_history, rows: PhantomData }
            })
        };
        let node = Node::new(kind, vec![self.node], body(false));
        Node { time: Timing { timed: true, effect }, ..node }
            .in_history(move |node| Node { body: body(true), ..node })
    }
}

type AfterArrivalTime<S> = AfterFinalRows<S, Watermarked, IntoTimeOrder>;

fn described(spec: WatermarkSpec) -> String {
    let idle = spec.idle_after.map(|idle| format!(", idle after {}", show(idle)));
    format!("delay {}{}", show(spec.delay), idle.unwrap_or_default())
}
