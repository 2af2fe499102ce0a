//! Where the server is, and how to reach it.

use std::fmt;
use std::time::Duration;

use penstock_core::error::Result;
use penstock_core::time::{mins, secs};
use tokio_postgres::Config;
use tokio_postgres::config::Host;

use super::connection_string;
use super::tls::Tls;

/// What a user has set on a [`Postgres`](super::Postgres).
#[derive(Clone)]
pub(super) struct Server {
    /// Everything but TLS. It holds the password.
    pub config: Config,
    pub tls: Tls,
    /// How long to keep trying after the server has gone away.
    pub retry_for: Duration,
}

impl Server {
    /// Reads a connection string, and fills in our defaults for what it leaves out.
    pub fn parse(text: &str) -> Result<Self> {
        let (mut config, tls) = connection_string::parse(text)?;
        if config.get_application_name().is_none() {
            config.application_name("penstock");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(secs(10));
        }
        // The system's defaults take hours to notice a server that has vanished.
        if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
            config.keepalives_idle(secs(30));
        }
        if config.get_keepalives_interval().is_none() {
            config.keepalives_interval(secs(5));
        }
        if config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(mins(1));
        }
        Ok(Self { config, tls, retry_for: mins(5) })
    }

    /// The hosts and the database, for messages and plans.
    pub fn location(&self) -> String {
        let ports = self.config.get_ports();
        let hosts = self.config.get_hosts().iter().enumerate().map(|(at, host)| {
            let port = ports.get(at).or(ports.first()).unwrap_or(&5432);
            match host {
                Host::Tcp(host) if host.contains(':') => format!("[{host}]:{port}"),
                Host::Tcp(host) => format!("{host}:{port}"),
                #[cfg(unix)]
                Host::Unix(folder) => format!("{}:{port}", folder.display()),
            }
        });
        let database = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        format!("{}/{database}", hosts.collect::<Vec<_>>().join(","))
    }
}

/// Shows only the location, and never the password.
impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Postgres").field(&self.location()).finish()
    }
}
