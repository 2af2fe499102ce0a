//! Reads a connection string. `tokio_postgres::Config` parses it, but refuses `sslrootcert`, `sslcert`,
//! `sslkey` and the `verify-` modes, so the TLS settings are taken out first.
//!
//! No error quotes the string, since any part of a mistyped one may be part of the password.

use std::error::Error as _;

use penstock_core::error::{Error, Result, refused};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;

use super::tls::Tls;

/// Parameters of libpq that the client lacks, and that are safe to name.
const UNSUPPORTED: [&str; 8] = [
    "client_encoding",
    "gssencmode",
    "krbsrvname",
    "passfile",
    "service",
    "sslcrl",
    "sslpassword",
    "sslsni",
];

fn malformed(reason: impl std::fmt::Display) -> Error {
    refused(format!("the Postgres connection string is not valid: {reason}"))
}

pub(super) fn parse(text: &str) -> Result<(Config, Tls)> {
    let (text, mut tls) = (text.trim_start(), Tls::default());
    let is_url = text.starts_with("postgres://") || text.starts_with("postgresql://");
    let rest = if is_url {
        url_without_tls(text.trim_end(), &mut tls)?
    } else {
        pairs_without_tls(text, &mut tls)?
    };
    let mut config: Config = rest.parse().map_err(|error: tokio_postgres::Error| {
        // Only this message of the client is sure to quote nothing from the string.
        match error.source().map(ToString::to_string) {
            Some(cause) if cause.starts_with("invalid value for option") => malformed(cause),
            _ => malformed("it has a parameter that is unknown or has no value"),
        }
    })?;
    if config.get_hosts().is_empty() {
        // The client refuses TLS to an address that has no name.
        for address in config.get_hostaddrs().to_vec() {
            config.host(address.to_string());
        }
    }
    if config.get_hosts().is_empty() {
        return Err(malformed("it names no host"));
    }
    Ok((config, tls))
}

/// Sets `key` in `tls` if it is a TLS setting, and says whether it is.
fn set_if_tls(key: &str, value: &str, tls: &mut Tls) -> Result<bool> {
    match key {
        "sslmode" => tls.mode = Some(value.parse().map_err(malformed)?),
        "sslrootcert" => tls.root = Some(value.into()),
        "sslcert" => tls.certificate = Some(value.into()),
        "sslkey" => tls.key = Some(value.into()),
        _ if UNSUPPORTED.contains(&key) => {
            return Err(malformed(format_args!("`{key}` is not supported")));
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// Moves the TLS settings of a `postgres://` URL into `tls`, and gives the rest.
fn url_without_tls(url: &str, tls: &mut Tls) -> Result<String> {
    let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
    // The client would cut at the first `@`, and show the rest of a password as the host.
    if let Some((credentials, rest)) = after_scheme.split_once('@')
        && (credentials.contains(['/', '?']) || rest.contains('@'))
    {
        return Err(malformed(
            "within a name, a password or a parameter, write `@` as %40, `/` as %2F and `?` as %3F",
        ));
    }
    let (base, parameters) = url.split_once('?').unwrap_or((url, ""));
    let mut kept = Vec::new();
    for parameter in parameters.split('&').filter(|parameter| !parameter.is_empty()) {
        let (key, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        if !set_if_tls(key, &percent_decode_str(value).decode_utf8_lossy(), tls)? {
            kept.push(parameter);
        }
    }
    Ok(format!("{base}?{}", kept.join("&")))
}

/// The same for `key=value` pairs.
fn pairs_without_tls(mut text: &str, tls: &mut Tls) -> Result<String> {
    let mut kept = String::new();
    while !text.is_empty() {
        let is_key = |key: &str| key.chars().all(|c| c.is_ascii_lowercase() || c == '_');
        let pair = text.split_once('=').map(|(key, rest)| (key.trim(), rest.trim_start()));
        let (key, rest) =
            pair.filter(|(key, _)| !key.is_empty() && is_key(key)).ok_or_else(|| {
                malformed("expected `postgres://user@host/database` or `host=.. user=.. dbname=..`")
            })?;
        let (value, after) = split_value(rest).ok_or_else(|| malformed("a quote is not closed"))?;
        if !set_if_tls(key, &value, tls)? {
            kept += &format!(" {key}={}", &rest[..rest.len() - after.len()]);
        }
        text = after.trim_start();
    }
    Ok(kept)
}

/// The value that `text` starts with, and what follows it. `None` if a quote is not closed.
fn split_value(text: &str) -> Option<(String, &str)> {
    let quoted = text.starts_with('\'');
    let (mut chars, mut value) = (text[usize::from(quoted)..].chars(), String::new());
    while let Some(c) = chars.next() {
        match c {
            '\\' => value.extend(chars.next()),
            '\'' if quoted => return Some((value, chars.as_str())),
            _ if c.is_whitespace() && !quoted => return Some((value, chars.as_str())),
            _ => value.push(c),
        }
    }
    (!quoted).then_some((value, ""))
}
