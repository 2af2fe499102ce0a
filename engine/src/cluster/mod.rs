//! The connections between the processes of a cluster. Nothing here knows what a query is.
//!
//! For each run of a query, every process connects to all those before it and accepts connections
//! from all those after it. One connection carries a pair's rows, messages and heartbeats, so
//! whatever breaks any of them is noticed.
//!
//! | File | Holds |
//! | --- | --- |
//! | `settings` | [`Cluster`]: the addresses, the secret and the timeouts |
//! | `channel` | How two processes prove that they have the secret, and encrypt all that follows |
//! | `hello` | How they find that they run the same query |
//! | `listener` | The listening socket, which all queries of a process share |
//! | `membership` | [`Membership`]: connects a query to all its peers, once for each run |
//! | `network` | [`Network`]: the connections of one run, and their heartbeats |
//! | `connection` | [`PeerConnection`]: the frames that go to and from one peer |
//! | `close_reason` | What the last frame says about how the run ended |

mod channel;
mod close_reason;
mod connection;
mod hello;
mod listener;
mod membership;
mod network;
mod settings;

pub(crate) use close_reason::is_peer_lost;
pub(crate) use connection::{Frame, PeerConnection};
pub(crate) use membership::Membership;
pub(crate) use network::Network;
pub use settings::Cluster;
