//! Rows come back equal from wherever they are stored or sent, whatever their serde attributes.

mod cases;
mod other_crates;
mod round_trip;
pub mod shapes;
mod unused_fields;
