//! The connections between the processes of a cluster. Nothing here knows what a query is.
//!
//! For each run of a query, every process dials all those before it and takes the calls of all
//! those after it. One connection carries a pair's rows, commands and heartbeats, so whatever
//! breaks any of them is noticed.

mod farewell;
mod gate;
mod handshake;
mod link;
mod network;
mod settings;

pub(crate) use farewell::{Farewell, is_peer_lost};
pub(crate) use link::{Frame, Link};
pub(crate) use network::{Network, Seat};
pub use settings::Cluster;
