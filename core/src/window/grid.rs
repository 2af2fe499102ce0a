//! Window arithmetic.
//!
//! Time is cut into *slices* at every start and end of a window. A row is added to one slice, and
//! a window is the merge of its slices, so overlap costs nothing per row.

use std::collections::HashMap;

use jiff::ToSpan;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::span::Span;
use crate::error::{Error, ErrorKind, Result};
use crate::time::Timestamp;

/// Times and lengths stay within this, about 73,000 years, so that no sum of three overflows.
const LIMIT: i64 = 1 << 61;

/// The length of a [`calendar`](super::calendar) window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Period {
    /// From midnight to midnight, which may be 23 or 25 hours.
    Day,
    /// From Monday to Monday.
    Week,
    /// From the first of a month to the first of the next.
    Month,
}

/// How a keyed step divides time.
#[derive(Clone, Debug)]
pub(crate) enum Layout {
    AllTime,
    Grid(Grid),
    Sessions,
}

impl Layout {
    #[inline]
    pub fn has_windows(&self) -> bool {
        !matches!(self, Self::AllTime)
    }

    /// The first window that holds a slice or a session, and ends after `after`.
    #[inline]
    pub fn window_after(&self, span: Span, after: i64) -> Option<Span> {
        match self {
            Self::AllTime => None,
            Self::Grid(grid) => grid.window_after(span, after),
            Self::Sessions => (span.end > after).then_some(span),
        }
    }

    /// Whether `watermark` has closed every window of the slice or session that has this `end`.
    #[inline]
    pub fn is_closed(&self, end: i64, watermark: i64) -> bool {
        self.has_windows() && end <= self.last_closed(watermark)
    }

    /// The greatest end of which that is true.
    #[inline]
    pub fn last_closed(&self, watermark: i64) -> i64 {
        match *self {
            Self::AllTime => i64::MIN,
            // That is the start of the first window that is open.
            Self::Grid(Grid::Fixed { size, slide, offset }) if size != slide => {
                let too_early = watermark.clamp(-2 * LIMIT, 2 * LIMIT) - size;
                too_early - (too_early - offset).rem_euclid(slide) + slide
            }
            _ => watermark,
        }
    }
}

/// Windows whose bounds do not depend on the rows.
#[derive(Clone, Debug)]
pub(crate) enum Grid {
    Fixed { size: i64, slide: i64, offset: i64 },
    Calendar { period: Period, zone: TimeZone },
}

#[inline]
pub(crate) fn check_time(time: i64) -> Result<()> {
    if (-LIMIT..LIMIT).contains(&time) { Ok(()) } else { Err(out_of_range(time)) }
}

#[cold]
fn out_of_range(time: i64) -> Error {
    let time = Timestamp::from_micros(time);
    Error::new(ErrorKind::Data, format!("the event time {time} is too far off to have a window"))
}

impl Grid {
    pub fn fixed(size: i64, slide: i64, offset: i64) -> Result<Self, String> {
        Err(match () {
            () if size == 0 => "a window must be longer than zero",
            () if slide == 0 => "a window's slide must be longer than zero",
            () if slide > size => "a window's slide cannot be longer than the window",
            () if size >= LIMIT => "a window cannot be longer than 70,000 years",
            () => return Ok(Self::Fixed { size, slide, offset: offset % slide }),
        }
        .to_owned())
    }

    pub fn calendar(period: Period, zone: &str) -> Result<Self, String> {
        let unknown = |error| format!("unknown time zone {zone:?}: {error}");
        let zone = match zone.starts_with(['+', '-']) {
            true => jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(zone),
            false => TimeZone::get(zone),
        };
        Ok(Self::Calendar { period, zone: zone.map_err(unknown)? })
    }

    /// The slice that holds `time`.
    fn slice(&self, time: i64) -> Result<Span> {
        check_time(time)?;
        match *self {
            Self::Fixed { size, slide, offset } => {
                let start = time - (time - offset).rem_euclid(slide);
                let cut = start + size % slide;
                Ok(Span::from(if time < cut { (start, cut) } else { (cut, start + slide) }))
            }
            Self::Calendar { period, ref zone } => {
                calendar_window(period, zone, time).map_err(|_| out_of_range(time))
            }
        }
    }

    /// The first window that holds `slice` and ends after `after`.
    #[inline]
    pub fn window_after(&self, slice: Span, after: i64) -> Option<Span> {
        match *self {
            Self::Fixed { size, slide, offset } if size != slide => {
                // A window that starts by this time ends too soon, or before the slice.
                let too_early = after.clamp(slice.start, 2 * LIMIT) - size;
                let start = too_early - (too_early - offset).rem_euclid(slide) + slide;
                (start <= slice.start).then_some(Span { start, end: start + size })
            }
            _ => (slice.end > after).then_some(slice),
        }
    }

    /// Every window that holds `slice` and ends after `after`.
    pub fn windows_after(&self, slice: Span, after: i64) -> impl Iterator<Item = Span> {
        std::iter::successors(self.window_after(slice, after), move |window| {
            self.window_after(slice, window.end)
        })
    }

    /// No window is longer than this.
    pub fn longest(&self) -> i64 {
        const DAY: i64 = 86_400_000_000;
        match self {
            Self::Fixed { size, .. } => *size,
            Self::Calendar { period: Period::Day, .. } => 2 * DAY,
            Self::Calendar { period: Period::Week, .. } => 8 * DAY,
            Self::Calendar { period: Period::Month, .. } => 32 * DAY,
        }
    }
}

fn calendar_window(period: Period, zone: &TimeZone, time: i64) -> Result<Span, jiff::Error> {
    let day = zone.to_datetime(jiff::Timestamp::from_microsecond(time)?).date();
    let (mut first, length) = match period {
        Period::Day => (day, 1.day()),
        Period::Week => (day.checked_sub(day.weekday().to_monday_zero_offset().days())?, 1.week()),
        Period::Month => (day.first_of_month(), 1.month()),
    };
    let midnight = |day: jiff::civil::Date| {
        zone.to_timestamp(day.to_datetime(jiff::civil::Time::midnight()))
            .map(|t| t.as_microsecond())
    };
    // Where clocks go back over midnight, an instant can show a day whose window has ended.
    loop {
        let next = first.checked_add(length)?;
        let end = midnight(next)?;
        if time < end {
            return Ok(Span { start: midnight(first)?, end });
        }
        first = next;
    }
}

/// The slice of some time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slice {
    pub span: Span,
    /// The end of the last window that holds it.
    pub last_end: i64,
}

/// Finds slices, remembering the last two, since neighbouring rows are close in time.
#[derive(Debug)]
pub(crate) struct Slicer {
    pub grid: Grid,
    recent: [Slice; 2],
}

impl Slicer {
    pub fn new(grid: Grid) -> Self {
        Self { grid, recent: [Slice { span: Span::NO_WINDOW, last_end: 0 }; 2] }
    }

    #[inline]
    pub fn slice(&mut self, time: i64) -> Result<Slice> {
        match self.recent.iter().find(|slice| (slice.span.start..slice.span.end).contains(&time)) {
            Some(found) => Ok(*found),
            None => self.find(time),
        }
    }

    fn find(&mut self, time: i64) -> Result<Slice> {
        let span = self.grid.slice(time)?;
        let last_end = match self.grid {
            Grid::Fixed { size, slide, offset } => time - (time - offset).rem_euclid(slide) + size,
            Grid::Calendar { .. } => span.end,
        };
        self.recent = [Slice { span, last_end }, self.recent[0]];
        Ok(self.recent[0])
    }
}

/// Finds calendar windows in the zones that rows name.
#[derive(Debug)]
pub(crate) struct ZoneSlicers {
    period: Period,
    by_zone: HashMap<String, Slicer>,
}

impl ZoneSlicers {
    /// There are some hundred zones, but no end of ways to spell them.
    const MAX_ZONES: usize = 4096;

    pub fn new(period: Period) -> Self {
        Self { period, by_zone: HashMap::new() }
    }

    pub fn slice(&mut self, zone: &str, time: i64) -> Result<Slice> {
        if let Some(slicer) = self.by_zone.get_mut(zone) {
            return slicer.slice(time);
        }
        let grid = Grid::calendar(self.period, zone);
        let slicer = Slicer::new(grid.map_err(|why| Error::new(ErrorKind::Data, why))?);
        if self.by_zone.len() == Self::MAX_ZONES {
            self.by_zone.clear();
        }
        self.by_zone.entry(zone.to_owned()).or_insert(slicer).slice(time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_lead_to_exactly_the_windows_that_hold_a_time() {
        for (size, slide, offset) in [(10, 10, 0), (10, 10, 3), (10, 5, 0), (10, 4, 1), (7, 3, 8)] {
            let mut slicer = Slicer::new(Grid::fixed(size, slide, offset).unwrap());
            for time in -40..40 {
                let starts = (-30..30).map(|k| offset + k * slide);
                let all = starts.map(|start| Span { start, end: start + size });
                let expected: Vec<_> = all.filter(|w| (w.start..w.end).contains(&time)).collect();
                let Slice { span: slice, last_end } = slicer.slice(time).unwrap();
                assert_eq!(
                    slicer.grid.windows_after(slice, i64::MIN).collect::<Vec<_>>(),
                    expected
                );
                assert_eq!(last_end, expected.last().unwrap().end);
                assert_eq!(slicer.grid.window_after(slice, i64::MAX), None);
            }
        }
    }

    #[test]
    fn calendar_windows_follow_the_zone() {
        let window = |period, time: &str| {
            let grid = Grid::calendar(period, "America/New_York").unwrap();
            let Span { start, end } =
                grid.slice(time.parse::<Timestamp>().unwrap().as_micros()).unwrap();
            (Timestamp::from_micros(start).to_string(), (end - start) / 3_600_000_000)
        };
        let expect = |start: &str, hours| (start.to_owned(), hours);
        assert_eq!(window(Period::Day, "2013-03-10T12:00Z"), expect("2013-03-10T05:00:00Z", 23));
        assert_eq!(window(Period::Day, "2013-11-04T04:59Z"), expect("2013-11-03T04:00:00Z", 25));
        assert_eq!(window(Period::Week, "2013-03-10T12:00Z"), expect("2013-03-04T05:00:00Z", 167));
        assert_eq!(window(Period::Month, "2013-03-01T04:00Z"), expect("2013-02-01T05:00:00Z", 672));
    }
}
