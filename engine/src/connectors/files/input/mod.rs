//! Opening the version of a file that was planned, knowing it again by its content, and naming a
//! place in it.

mod compression;
mod content;
mod encoding;
mod excerpt;
mod followed;
mod line_counts;
mod piece;

pub(super) use compression::Compression;
pub(super) use content::{Content, Fingerprint, Method};
pub(super) use encoding::encoding_named;
pub(super) use excerpt::Unpacker;
pub(super) use followed::hash_ends;
pub(super) use line_counts::LineCounts;
pub(super) use piece::Piece;
