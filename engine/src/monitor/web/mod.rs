//! The web monitor. `run_log` remembers a session's runs, each with its `plan_view` and `history`, and
//! their `prometheus` series. `server` listens at an `address`, and `routes` answers from that log.

mod address;
mod history;
mod plan_view;
mod prometheus;
mod routes;
mod run_log;
mod server;

pub use server::MonitorServer;
pub(crate) use server::Servers;
