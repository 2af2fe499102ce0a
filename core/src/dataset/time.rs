//! Event time and watermarks.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::Dataset;
use crate::operator::EventTime;
use crate::plan::{Body, Kind, Node, TimeEffect, Timing, WatermarkSpec};
use crate::record::Data;
use crate::rules::CanWatermark;
use crate::shape::{Shape, Timed, Watermarked, WithTime};
use crate::time::{FromInstant, Timestamp, show, to_micros};

/// How a watermark follows its rows. A plain `Duration` converts to one.
#[derive(Clone, Copy, Debug)]
pub struct Delay(WatermarkSpec);

impl Delay {
    /// The watermark stays this far behind the greatest event time.
    pub fn new(delay: Duration) -> Self {
        Self(WatermarkSpec { delay: to_micros(delay), idle_after: None })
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

    fn timed_by(
        self,
        kind: Kind,
        effect: TimeEffect,
        time: impl Fn(&T) -> Timestamp + Send + Sync + 'static,
    ) -> Node {
        let (time, observed) = (Arc::new(time), kind == Kind::Watermark);
        let body = Body::running(move |setup| {
            let observed = observed && !setup.takes_changes;
            EventTime { time: time.clone(), observed, rows: PhantomData }
        });
        Node { time: Timing { timed: true, effect }, ..Node::new(kind, vec![self.node], body) }
    }
}

fn described(spec: WatermarkSpec) -> String {
    let idle = spec.idle_after.map(|idle| format!(", idle after {}", show(idle)));
    format!("delay {}{}", show(spec.delay), idle.unwrap_or_default())
}
