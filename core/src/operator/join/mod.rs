//! The join of two streams. Each row is matched against the other side's stored rows as it comes,
//! and is then stored until the watermark says that no match for it can still come.

mod bound;
mod run;
mod stored;
mod waiting;

pub(crate) use bound::Bound;
pub(super) use bound::Side;
pub(crate) use run::Join;
pub use stored::{JoinRow, saved_join_rows};
