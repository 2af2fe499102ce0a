//! Windows as a query states them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::grid::{Grid, Layout, Period};
use crate::time::show;

/// A kind of window with its parameters, in microseconds. Checkpoints hold it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WindowSpec {
    /// Tumbling or sliding windows.
    Fixed {
        /// The length of each.
        size: i64,
        /// How far apart their starts are.
        slide: i64,
        /// How much later than a multiple of `slide` each starts.
        offset: i64,
    },
    /// Days, weeks or months.
    Calendar {
        /// Which of those.
        period: Period,
        /// The name of the time zone.
        zone: String,
    },
    /// The same, in the zone that each row gives.
    CalendarByRow {
        /// Which of those.
        period: Period,
    },
    /// Sessions.
    Sessions {
        /// `None` if each row gives its own.
        gap: Option<i64>,
    },
}

impl WindowSpec {
    /// How it divides time, or what is wrong with its parameters.
    pub(crate) fn layout(&self) -> Result<Layout, String> {
        match *self {
            Self::Fixed { size, slide, offset } => {
                Grid::fixed(size, slide, offset).map(Layout::Grid)
            }
            Self::Calendar { period, ref zone } => Grid::calendar(period, zone).map(Layout::Grid),
            // After the exchange a window is only ever asked for its end, which any zone will tell.
            Self::CalendarByRow { period } => Grid::calendar(period, "UTC").map(Layout::Grid),
            Self::Sessions { gap: Some(0) } => {
                Err("a session's gap must be longer than zero".to_owned())
            }
            Self::Sessions { .. } => Ok(Layout::Sessions),
        }
    }
}

/// As a query would write it.
impl fmt::Display for WindowSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Fixed { size, slide, offset } => {
                match size == slide {
                    true => write!(f, "tumbling({}", show(size))?,
                    false => write!(f, "sliding({}, every {}", show(size), show(slide))?,
                }
                if offset != 0 {
                    write!(f, ", offset {}", show(offset))?;
                }
                f.write_str(")")
            }
            Self::Calendar { period, ref zone } => write!(f, "calendar({period:?}, {zone:?})"),
            Self::CalendarByRow { period } => write!(f, "calendar({period:?}, per row)"),
            Self::Sessions { gap: Some(gap) } => write!(f, "session({})", show(gap)),
            Self::Sessions { gap: None } => f.write_str("session(per row)"),
        }
    }
}
