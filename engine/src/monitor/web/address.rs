//! Where the monitor listens, and under which names it answers.

use std::io::ErrorKind::InvalidInput;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};

use penstock_core::error::{Error, ErrorKind, Result};

/// An address without a host is on loopback.
pub(super) fn bind(address: &str) -> Result<TcpListener> {
    let bound = match address.strip_prefix(':').unwrap_or(address).parse::<u16>() {
        Ok(port) => TcpListener::bind((Ipv4Addr::LOCALHOST, port)),
        Err(_) => TcpListener::bind(address),
    };
    let explained = |error: std::io::Error| match error.kind() {
        InvalidInput => Error::new(ErrorKind::Query, "give a port from 0 to 65535, or `HOST:PORT`"),
        _ => error.into(),
    };
    bound.map_err(explained)
}

/// Which `Host` headers are answered. A web site can point its own name at 127.0.0.1, and so have
/// a visitor's browser read from a server on loopback; such a request carries the site's name.
pub(super) enum Hosts {
    Any,
    /// Those of loopback, and the one that the application gave.
    Loopback(String),
}

impl Hosts {
    pub fn new(given: &str, bound: SocketAddr) -> Self {
        match is_loopback(bound.ip()) {
            true => Self::Loopback(host_of(given).to_owned()),
            false => Self::Any,
        }
    }

    /// The port is not compared, since a tunnel has another.
    pub fn allow(&self, header: &str) -> bool {
        let (Self::Loopback(given), host) = (self, host_of(header)) else { return true };
        ["localhost", given].iter().any(|name| host.eq_ignore_ascii_case(name))
            || host.parse().is_ok_and(is_loopback)
    }
}

fn is_loopback(ip: IpAddr) -> bool {
    ip.to_canonical().is_loopback()
}

fn host_of(address: &str) -> &str {
    match address.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, _)) => host,
        None => address.rsplit_once(':').map_or(address, |(host, _)| host),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_on_loopback_looks_at_the_host() {
        let local = Hosts::new("box:9000", "127.0.1.1:9000".parse().unwrap());
        let open = Hosts::new("0.0.0.0:9000", "0.0.0.0:9000".parse().unwrap());
        for host in ["localhost", "LOCALHOST:1", "127.0.0.1:9000", "[::1]:9000", "[::1]", "box:1"] {
            assert!(local.allow(host), "{host}");
        }
        for host in ["example.com", "localhost.example.com:9000", "127.0.0.1.example.com", ""] {
            assert!(!local.allow(host) && open.allow(host), "{host}");
        }
    }
}
