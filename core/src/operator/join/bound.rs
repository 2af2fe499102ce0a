use std::cmp::Ordering;

use crate::chunk::KeyRef;
use crate::operator::route::WindowedKey;
use crate::state::NEVER;
use crate::window::Span;

/// How far apart in time the two rows of a pair may be.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Bound {
    None,
    /// The least and the greatest right time minus left time.
    Range {
        least: i64,
        greatest: i64,
    },
    /// They lie in one window, which is a part of their key.
    Window,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::operator) enum Side {
    Left,
    Right,
}

impl Bound {
    /// Whether a right row is too early for a left one, near enough, or too late.
    #[inline]
    pub(in crate::operator) fn compare(self, left: i64, right: i64) -> Ordering {
        match self {
            Self::Range { least, .. } if right.saturating_sub(left) < least => Ordering::Less,
            Self::Range { greatest, .. } if right.saturating_sub(left) > greatest => {
                Ordering::Greater
            }
            _ => Ordering::Equal,
        }
    }

    /// The watermark at which a row can have no more matches. It grows with the row's time.
    #[inline]
    pub(in crate::operator) fn due(self, side: Side, time: i64, window: Span) -> i64 {
        match self {
            // Only the end of two tables comes this late.
            Self::None => NEVER - 1,
            Self::Window => window.end,
            Self::Range { least, greatest } => {
                let reach = if side == Side::Left { greatest } else { least.saturating_neg() };
                time.saturating_add(reach).saturating_add(1).min(NEVER - 1)
            }
        }
    }

    /// The key if it can equal another, and the window that is in it.
    #[inline(always)]
    pub(in crate::operator) fn split_key(
        self,
        key: Option<KeyRef<'_>>,
    ) -> (Option<KeyRef<'_>>, Span) {
        match (self, key) {
            (Self::Window, Some(key)) => {
                let windowed = WindowedKey::read(key.bytes);
                (windowed.key.map(|_| key), windowed.window)
            }
            _ => (key, Span::NO_WINDOW),
        }
    }
}
