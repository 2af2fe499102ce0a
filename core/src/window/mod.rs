//! The kinds of windows.

mod frame;
mod grid;
mod span;
mod spec;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use frame::FrameReach;
pub use frame::{Frame, preceding, preceding_all, preceding_rows};
pub use grid::Period;
pub(crate) use grid::{Grid, Layout, Slice, Slicer, ZoneSlicers, check_time};
pub(crate) use span::Span;
pub use spec::WindowSpec;

use crate::codec::{Cursor, Key, KeyWriter, OwnedKey};
use crate::error::Result;
use crate::record::{HasFields, Record, Schema};
use crate::sealed::Sealed;
use crate::shape::{Allowed, Sessions, Verdict};
use crate::time::{Timestamp, to_micros};

/// A stretch of event time, from `start` up to but not including `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Window {
    /// Its first instant.
    pub start: Timestamp,
    /// The first instant after it.
    pub end: Timestamp,
}

impl Window {
    pub(crate) fn of(Span { start, end }: Span) -> Self {
        Self { start: Timestamp::from_micros(start), end: Timestamp::from_micros(end) }
    }
}

impl HasFields for Window {}

#[diagnostic::do_not_recommend]
impl Record for Window {
    fn schema() -> Schema {
        Schema::record([("start", Schema::Timestamp), ("end", Schema::Timestamp)])
    }
}

#[diagnostic::do_not_recommend]
impl Key for Window {
    type Owned = Self;
    type Joined = Self;

    fn encode(&self, out: &mut KeyWriter) {
        (self.start, self.end).encode(out);
    }
}

impl OwnedKey for Window {
    fn decode(input: &mut Cursor<'_>) -> Result<Self> {
        <(i64, i64)>::decode(input).map(|span| Self::of(span.into()))
    }

    fn key_schema() -> Schema {
        Self::schema()
    }
}

/// A way to put rows with the value `V` into windows.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a kind of window",
    note = "use `tumbling(..)`, `sliding(..)`, `session(..)` or `calendar(..)`"
)]
pub trait WindowKind<V>: Sealed {
    #[doc(hidden)]
    type Update: Verdict;
    #[doc(hidden)]
    fn layout(self) -> Windowing<V>;
}

/// A kind of window whose bounds do not depend on the rows, so that two streams agree on them.
#[diagnostic::on_unimplemented(
    message = "two streams cannot be joined within a session window",
    label = "each stream would have sessions of its own",
    note = "use a tumbling, sliding or calendar window, or `within <from>..=<to>`"
)]
pub trait AlignedWindows: Sealed {
    #[doc(hidden)]
    fn aligned(self) -> WindowSpec;
}

pub(crate) type Gap<V> = Arc<dyn Fn(&V) -> i64 + Send + Sync>;
pub(crate) type Zone<V> = Arc<dyn Fn(&V) -> &str + Send + Sync>;

/// What a kind of window takes from each value.
#[derive(Clone)]
pub(crate) enum OfValue<V> {
    Nothing,
    /// For sessions, the gap after it.
    Gap(Gap<V>),
    /// For calendar windows of this length, the name of its zone.
    Zone(Period, Zone<V>),
}

/// A kind of window, as a plan needs it.
pub struct Windowing<V> {
    /// `None` for a step without windows.
    pub(crate) spec: Option<WindowSpec>,
    pub(crate) of_value: OfValue<V>,
}

impl<V> Windowing<V> {
    pub(crate) fn none() -> Self {
        Self { spec: None, of_value: OfValue::Nothing }
    }
}

/// Windows of one length at regular starts. See [`tumbling`] and [`sliding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FixedWindows {
    size: i64,
    slide: i64,
    offset: i64,
}

/// Windows of the given length, back to back, counted from 1970 in UTC.
///
/// ```
/// use penstock::aggregate::functions::count;
/// use penstock::prelude::*;
///
/// let times = Session::new()?.table_of([10, 20, 70].map(Timestamp::from_secs)).event_time(|time| *time);
/// let counts = times.window(tumbling(mins(1))).agg("n", count(), |_| ());
/// let counts = counts.select(|(), window, (n,)| (window.start.as_secs(), n));
/// assert_eq!(counts.order_by(|row| asc(row.0)).collect()?, [(0, 2), (60, 1)]);
/// # Ok::<(), BoxError>(())
/// ```
pub fn tumbling(size: Duration) -> FixedWindows {
    sliding(size, size)
}

/// Windows of the given length, one starting every `every`. A row costs the same however many
/// windows it falls in.
///
/// ```
/// use penstock::aggregate::functions::count;
/// use penstock::prelude::*;
///
/// let times = Session::new()?.table_of([10, 70].map(Timestamp::from_secs)).event_time(|time| *time);
/// let counts = times.window(sliding(mins(2), mins(1))).agg("n", count(), |_| ());
/// let counts = counts.select(|(), window, (n,)| (window.start.as_secs(), n));
/// assert_eq!(counts.order_by(|row| asc(row.0)).collect()?, [(-60, 1), (0, 2), (60, 1)]);
/// # Ok::<(), BoxError>(())
/// ```
pub fn sliding(size: Duration, every: Duration) -> FixedWindows {
    FixedWindows { size: to_micros(size), slide: to_micros(every), offset: 0 }
}

impl FixedWindows {
    /// Starts every window this much later.
    #[must_use]
    pub fn offset(self, offset: Duration) -> Self {
        Self { offset: to_micros(offset), ..self }
    }

    fn spec(self) -> WindowSpec {
        let Self { size, slide, offset } = self;
        WindowSpec::Fixed { size, slide, offset }
    }
}

/// See [`calendar`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CalendarWindows {
    period: Period,
    zone: String,
}

/// Days, weeks or months in an IANA time zone such as `America/New_York`, or at an offset such as `+05:30`.
///
/// ```
/// use penstock::aggregate::functions::count;
/// use penstock::prelude::*;
/// use penstock::window::Period;
///
/// let times = Session::new()?.table_of([Timestamp::EPOCH]).event_time(|time| *time);
/// let counts = times.window(calendar(Period::Day, "Asia/Tokyo")).agg("n", count(), |_| ());
/// let counts = counts.select(|(), window, (n,)| (window.start.as_secs(), n));
/// assert_eq!(counts.order_by(|row| asc(row.0)).collect()?, [(-9 * 3600, 1)]);
/// # Ok::<(), BoxError>(())
/// ```
pub fn calendar(period: Period, zone: impl Into<String>) -> CalendarWindows {
    CalendarWindows { period, zone: zone.into() }
}

impl CalendarWindows {
    fn spec(self) -> WindowSpec {
        WindowSpec::Calendar { period: self.period, zone: self.zone }
    }
}

macro_rules! aligned {
    ($($kind:ty),*) => {$(
        impl Sealed for $kind {}

        impl<V> WindowKind<V> for $kind {
            type Update = Allowed;

            fn layout(self) -> Windowing<V> {
                Windowing { spec: Some(self.aligned()), of_value: OfValue::Nothing }
            }
        }

        #[diagnostic::do_not_recommend]
        impl AlignedWindows for $kind {
            fn aligned(self) -> WindowSpec {
                self.spec()
            }
        }
    )*};
}

aligned!(FixedWindows, CalendarWindows);

/// See [`session_window`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionWindows(i64);

/// Sessions: a row opens the window from its time to `gap` later, and windows of one key merge
/// when they overlap or touch.
///
/// ```
/// use penstock::aggregate::functions::count;
/// use penstock::prelude::*;
///
/// let times = Session::new()?.table_of([10, 20, 70].map(Timestamp::from_secs)).event_time(|time| *time);
/// let counts = times.window(session_window(secs(30))).agg("n", count(), |_| ());
/// let counts = counts.select(|(), window, (n,)| (window.start.as_secs(), n));
/// assert_eq!(counts.order_by(|row| asc(row.0)).collect()?, [(10, 2), (70, 1)]);
/// # Ok::<(), BoxError>(())
/// ```
pub fn session_window(gap: Duration) -> SessionWindows {
    SessionWindows(to_micros(gap))
}

impl Sealed for SessionWindows {}

impl<V> WindowKind<V> for SessionWindows {
    type Update = Sessions;

    fn layout(self) -> Windowing<V> {
        let Self(gap) = self;
        let spec = Some(WindowSpec::Sessions { gap: Some(gap) });
        Windowing { spec, of_value: OfValue::Gap(Arc::new(move |_| gap)) }
    }
}

/// Sessions whose gap each row gives.
pub(crate) fn sessions_by<V>(gap: impl Fn(&V) -> Duration + Send + Sync + 'static) -> Windowing<V> {
    let gap: Gap<V> = Arc::new(move |value| to_micros(gap(value)));
    Windowing { spec: Some(WindowSpec::Sessions { gap: None }), of_value: OfValue::Gap(gap) }
}

/// Calendar windows whose zone each row gives.
pub(crate) fn calendar_by<V>(period: Period, zone: Zone<V>) -> Windowing<V> {
    let spec = Some(WindowSpec::CalendarByRow { period });
    Windowing { spec, of_value: OfValue::Zone(period, zone) }
}
