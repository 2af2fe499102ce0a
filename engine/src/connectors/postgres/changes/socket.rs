//! A blocking socket to one of the server's hosts, with the settings and the TLS of any other connection.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use bytes::BytesMut;
use native_tls::HandshakeError;
use penstock_core::error::refused;
use penstock_core::time::{millis, secs};
use postgres_protocol::message::frontend;
use socket2::{Domain, SockAddr, TcpKeepalive, Type};
use tokio_postgres::Config;
use tokio_postgres::config::Host;

use crate::connectors::postgres::failure::{Attempt, Failure};
use crate::connectors::postgres::server::Server;
use crate::connectors::postgres::tls::SslMode;

/// How long a read waits before its caller gets a turn.
pub(super) const READ_TIMEOUT: Duration = millis(50);

pub(super) trait Duplex: Read + Write + Send {}

impl<T: Read + Write + Send> Duplex for T {}

pub(super) struct Socket {
    pub stream: Box<dyn Duplex>,
    /// What binds a login to the server's certificate, if it is encrypted.
    pub end_point: Option<Vec<u8>>,
}

pub(super) fn connect_timeout(config: &Config) -> Duration {
    config.get_connect_timeout().copied().unwrap_or(secs(10))
}

impl Socket {
    /// Connects to the host of this index.
    pub fn open(server: &Server, host: usize, mode: SslMode) -> Attempt<Self> {
        let config = &server.config;
        let ports = config.get_ports();
        let port = *ports.get(host).or(ports.first()).unwrap_or(&5432);
        let (socket, name) = match &config.get_hosts()[host] {
            Host::Tcp(name) => {
                let addresses = match config.get_hostaddrs().get(host) {
                    Some(address) => vec![SocketAddr::new(*address, port)],
                    None => (&**name, port).to_socket_addrs()?.collect(),
                };
                let none = Err(io::Error::other("its name has no address"));
                let connect = |last: io::Result<_>, at| last.or_else(|_| over_tcp(config, at));
                (addresses.into_iter().fold(none, connect)?, Some(name))
            }
            #[cfg(unix)]
            Host::Unix(folder) => {
                let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
                socket.connect(&SockAddr::unix(folder.join(format!(".s.PGSQL.{port}")))?)?;
                (socket, None)
            }
        };
        let settings = socket.try_clone()?;
        settings.set_read_timeout(Some(connect_timeout(config)))?;
        let opened = match name.filter(|_| mode != SslMode::Disable) {
            Some(name) => Self::negotiate(socket, name, server, mode)?,
            None => Self { stream: Box::new(socket), end_point: None },
        };
        settings.set_read_timeout(Some(READ_TIMEOUT))?;
        Ok(opened)
    }

    fn negotiate(
        mut socket: socket2::Socket,
        name: &str,
        server: &Server,
        mode: SslMode,
    ) -> Attempt<Self> {
        let (mut request, mut answer) = (BytesMut::new(), [0]);
        frontend::ssl_request(&mut request);
        socket.write_all(&request)?;
        socket.read_exact(&mut answer)?;
        match (answer, mode) {
            ([b'S'], _) => {}
            (_, SslMode::Prefer) => return Ok(Self { stream: Box::new(socket), end_point: None }),
            _ => return Err(refused("the server does not support TLS").into()),
        }
        let stream = server.tls.connector(mode)?.connect(name, socket).map_err(|error| {
            let cause = format!("the TLS handshake failed: {error}");
            match error {
                HandshakeError::Failure(_) if cause.contains("certificate") => {
                    refused(cause).into()
                }
                _ => Failure::Transient(cause),
            }
        })?;
        let end_point = stream.tls_server_end_point().ok().flatten();
        Ok(Self { stream: Box::new(stream), end_point })
    }
}

fn over_tcp(config: &Config, address: SocketAddr) -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.connect_timeout(&SockAddr::from(address), connect_timeout(config))?;
    socket.set_tcp_nodelay(true)?;
    if config.get_keepalives() {
        let keepalive = TcpKeepalive::new().with_time(config.get_keepalives_idle());
        let interval = config.get_keepalives_interval().unwrap_or(secs(5));
        socket.set_tcp_keepalive(&keepalive.with_interval(interval))?;
    }
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(config.get_tcp_user_timeout().copied())?;
    Ok(socket)
}
