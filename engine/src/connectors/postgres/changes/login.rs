//! Opens a replication connection.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use penstock_core::error::refused;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{self, ScramSha256};
use postgres_protocol::message::frontend;
use tokio_postgres::Config;
use tokio_postgres::config::ChannelBinding;

use super::pgoutput::Fields;
use super::socket::{Socket, connect_timeout};
use super::wire::Wire;
use crate::connectors::postgres::failure::{Attempt, Failure};
use crate::connectors::postgres::server::Server;
use crate::connectors::postgres::tls::SslMode;

/// A row's key is its text, which must be the same in a copy, in the log and in the next run. A copy
/// may take any time, and must not leave out rows that the log has.
pub(super) const SETTINGS: &str = "SET DateStyle = ISO; SET TimeZone = UTC; SET IntervalStyle = postgres; \
     SET extra_float_digits = 3; SET bytea_output = hex; SET row_security = off; SET statement_timeout = 0; \
     SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0";

/// Connects to the first of the server's hosts that is no standby. The settings must name the user.
pub(super) fn open(server: &Server, stopping: &Arc<AtomicBool>) -> Attempt<Wire> {
    let mode = server.tls.mode()?;
    let of_host = |host| {
        let connect = |mode| log_in(&server.config, Socket::open(server, host, mode)?, stopping);
        let mut wire = match connect(mode) {
            Err(failure) if mode == SslMode::Prefer && may_be_due_to_tls(&failure) => {
                connect(SslMode::Disable).map_err(|_| failure)?
            }
            connected => connected?,
        };
        match wire.run(&format!("{SETTINGS}; SELECT pg_is_in_recovery()"))? == ["f"] {
            true => Ok(wire),
            false => Err(Failure::Transient("it is a standby".to_owned())),
        }
    };
    let others = 1..server.config.get_hosts().len();
    let opened = others.fold(of_host(0), |last, host| last.or_else(|_| of_host(host)));
    opened.map_err(|it| it.context(format_args!("cannot replicate from {}", server.location())))
}

/// The handshake failed, or `pg_hba.conf` has no line for an encrypted connection.
fn may_be_due_to_tls(failure: &Failure) -> bool {
    match failure {
        Failure::Transient(cause) => cause.contains("TLS handshake"),
        Failure::Permanent(error) => error.to_string().contains("SQLSTATE 28000"),
        Failure::Rejected(_) => false,
    }
}

fn log_in(config: &Config, socket: Socket, stopping: &Arc<AtomicBool>) -> Attempt<Wire> {
    let mut wire = Wire::new(socket.stream, stopping.clone());
    let parameters = [
        ("replication", Some("database")),
        ("client_encoding", Some("UTF8")),
        ("user", config.get_user()),
        ("database", config.get_dbname()),
        ("options", config.get_options()),
        ("application_name", config.get_application_name()),
    ];
    let given = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
    wire.send(|out| frontend::startup_message(given, out))?;
    let end_point =
        socket.end_point.filter(|_| config.get_channel_binding() != ChannelBinding::Disable);
    authenticate(&mut wire, config, end_point)?;
    while wire.next(connect_timeout(config))?.0 != b'Z' {}
    Ok(wire)
}

/// The number and the data of the server's next request.
fn request(wire: &mut Wire, config: &Config) -> Attempt<(u32, Vec<u8>)> {
    let (b'R', body) = wire.next(connect_timeout(config))? else {
        return Err(refused("the server has broken off the login").into());
    };
    let mut body = Fields(body);
    Ok((body.u32()?, body.0.to_vec()))
}

const ACCEPTED: u32 = 0;
const CLEAR_PASSWORD: u32 = 3;
const MD5_PASSWORD: u32 = 5;
const SASL: u32 = 10;

fn authenticate(wire: &mut Wire, config: &Config, end_point: Option<Vec<u8>>) -> Attempt<()> {
    let (method, data) = request(wire, config)?;
    let offers_binding = method == SASL
        && data.split(|byte| *byte == 0).any(|name| name == sasl::SCRAM_SHA_256_PLUS.as_bytes());
    if config.get_channel_binding() == ChannelBinding::Require
        && !(offers_binding && end_point.is_some())
    {
        return Err(refused("the server does not use channel binding").into());
    }
    let password =
        || config.get_password().ok_or_else(|| refused("the server asks for a password"));
    match (method, <[u8; 4]>::try_from(&*data)) {
        (ACCEPTED, _) => Ok(()),
        (CLEAR_PASSWORD, _) => {
            let password = password()?;
            wire.send(|out| frontend::password_message(password, out))
        }
        (MD5_PASSWORD, Ok(salt)) => {
            let hash =
                md5_hash(config.get_user().unwrap_or_default().as_bytes(), password()?, salt);
            wire.send(|out| frontend::password_message(hash.as_bytes(), out))
        }
        (SASL, _) => {
            let (mechanism, binding) = match end_point {
                Some(end_point) if offers_binding => (
                    sasl::SCRAM_SHA_256_PLUS,
                    sasl::ChannelBinding::tls_server_end_point(end_point),
                ),
                Some(_) => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unrequested()),
                None => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unsupported()),
            };
            let mut scram = ScramSha256::new(password()?, binding);
            let unproven = |error| refused(format!("the server has not proved who it is: {error}"));
            wire.send(|out| frontend::sasl_initial_response(mechanism, scram.message(), out))?;
            scram.update(&request(wire, config)?.1).map_err(unproven)?;
            wire.send(|out| frontend::sasl_response(scram.message(), out))?;
            Ok(scram.finish(&request(wire, config)?.1).map_err(unproven)?)
        }
        _ => Err(refused("the server asks for a login that is not supported").into()),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Cursor, Read, Write};

    use super::*;
    use crate::fuzz::fuzz;

    /// A server that sends its bytes a few at a time, whatever it is told.
    struct Script(Cursor<Vec<u8>>);

    impl Read for Script {
        fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
            Read::by_ref(&mut self.0).take(13).read(into)
        }
    }

    impl Write for Script {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    fn message(text: &&[u8]) -> Vec<u8> {
        [&text[..1], &(text.len() as u32 + 3).to_be_bytes(), &text[1..]].concat()
    }

    #[test]
    fn fuzz_replication_logins_and_answers() {
        let row = b"D\0\x02\0\0\0\x030/A\xff\xff\xff\xff";
        let error = b"ESERROR\0C55006\0Mthe slot is active\0DIt is in use.\0\0";
        let scripts: [&[&[u8]]; 4] = [
            &[b"R\0\0\0\0", b"Sa\0b\0", b"ZI", b"T\0\0", row, b"CSELECT 1\0", b"ZI"],
            &[b"R\0\0\0\x03", b"R\0\0\0\0", b"ZI", b"W\0\0\0"],
            &[b"R\0\0\0\x05salt", b"R\0\0\0\0", b"ZI", error],
            &[b"R\0\0\0\x0aSCRAM-SHA-256\0\0", b"R\0\0\0\x0br=a,s=c2FsdA==,i=4096"],
        ];
        let samples = scripts.map(|script| Vec::from_iter(script.iter().flat_map(message)));
        let mut config = Config::new();
        config.user("app").password("secret");
        fuzz(&samples, |bytes| {
            let stream = Box::new(Script(Cursor::new(bytes.to_vec())));
            let wire = log_in(&config, Socket { stream, end_point: None }, &Arc::default());
            // A failure that a sound message gives counts as accepted.
            match wire.and_then(|mut wire| wire.run("IDENTIFY_SYSTEM")) {
                Ok(_) => true,
                Err(Failure::Transient(cause) | Failure::Rejected(cause)) => {
                    cause.contains("SQLSTATE")
                }
                Err(Failure::Permanent(error)) => error.to_string().contains("has not proved"),
            }
        });
    }
}
