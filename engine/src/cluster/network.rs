//! The connections of one run of a query, and the threads that send their heartbeats.

use std::any::Any;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use penstock_core::error::Result;

use super::channel::Channel;
use super::close_reason::CloseReason;
use super::connection::PeerConnection;
use super::settings::Cluster;
use crate::io::spawn;

/// One run's connection to each other process.
pub(crate) struct Network {
    /// What messages call this process.
    own_name: String,
    connections: Vec<Option<Arc<PeerConnection>>>,
    /// One thread for each connection.
    heartbeats: Vec<JoinHandle<()>>,
    /// What [`Network::keep_until_closed`] was given.
    kept: Mutex<Vec<Box<dyn Any + Send>>>,
}

impl Network {
    /// Starts the heartbeats on `channels`, which are by process.
    pub(super) fn start(cluster: &Cluster, channels: Vec<Option<Channel>>) -> Result<Self> {
        let (mut connections, mut heartbeats) = (Vec::new(), Vec::new());
        for (process, channel) in channels.into_iter().enumerate() {
            let connect = |channel| PeerConnection::new(channel, cluster, process).map(Arc::new);
            let connection = channel.map(connect).transpose()?;
            if let Some(connection) = connection.clone() {
                let name = format!("heartbeat-{process}");
                heartbeats.push(spawn(name, move || connection.send_heartbeats())?);
            }
            connections.push(connection);
        }
        let own_name = cluster.name(cluster.process);
        Ok(Self { own_name, connections, heartbeats, kept: Mutex::default() })
    }

    /// The connections by process, with `None` in the place of this one.
    pub fn connections(&self) -> &[Option<Arc<PeerConnection>>] {
        &self.connections
    }

    /// Holds something that can be dropped only once the connections have been closed.
    pub fn keep_until_closed(&self, value: impl Any + Send) {
        self.kept.lock().push(Box::new(value));
    }

    /// Tells the peers how the run has ended, and closes the connections. `Ok(true)` says that the
    /// query was drained.
    pub fn close(&self, outcome: Result<bool>) {
        let reason = CloseReason::of(outcome, &self.own_name);
        let connections = || self.connections().iter().flatten();
        // All peers are told before any is waited for, so that they answer at the same time.
        connections().for_each(|connection| connection.send_close(&reason));
        self.heartbeats.iter().for_each(|heartbeat| heartbeat.thread().unpark());
        connections().for_each(|connection| connection.finish_close());
        // Dropping may join threads, so it happens outside the lock.
        let kept = std::mem::take(&mut *self.kept.lock());
        drop(kept);
    }
}
