//! The web monitor: what it remembers of a session's queries, and how it serves that.

mod address;
mod board;
mod history;
mod outline;
mod prometheus;
mod routes;
mod server;

pub use server::MonitorServer;
pub(crate) use server::Servers;
