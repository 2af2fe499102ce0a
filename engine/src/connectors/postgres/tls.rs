//! libpq's TLS settings, as a connector.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use native_tls::{Certificate, Identity, TlsConnector};
use penstock_core::error::{Error, Result, refused};

/// Whether a connection is encrypted, and what is checked: libpq's `sslmode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SslMode {
    /// No TLS.
    Disable,
    /// TLS if the server takes it, with no check of who the server is.
    #[default]
    Prefer,
    /// TLS or nothing. With a root certificate this is `VerifyCa`, and without one nothing is checked.
    Require,
    /// TLS, with a certificate that leads to the root certificate.
    VerifyCa,
    /// TLS, with a certificate that names the host and leads to the root certificate or, if none
    /// is given, to one that the system trusts.
    VerifyFull,
}

/// Reads libpq's names, such as `verify-full`.
impl FromStr for SslMode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "disable" => Ok(Self::Disable),
            "prefer" => Ok(Self::Prefer),
            "require" => Ok(Self::Require),
            "verify-ca" => Ok(Self::VerifyCa),
            "verify-full" => Ok(Self::VerifyFull),
            _ => Err(refused("`sslmode` is disable, prefer, require, verify-ca or verify-full")),
        }
    }
}

/// libpq's `sslmode`, `sslrootcert`, `sslcert` and `sslkey`, as far as they were given.
#[derive(Clone, Default)]
pub(super) struct Tls {
    pub mode: Option<SslMode>,
    pub root: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Tls {
    /// The root certificate's file. The name `system` is none: it asks for the system's
    /// authorities.
    fn root_file(&self) -> Option<&Path> {
        self.root.as_deref().filter(|root| *root != Path::new("system"))
    }

    /// The mode that the settings amount to.
    pub fn mode(&self) -> Result<SslMode> {
        let system = self.root.is_some() && self.root_file().is_none();
        match self.mode {
            None | Some(SslMode::VerifyFull) if system => Ok(SslMode::VerifyFull),
            // Anyone can get a certificate from a public authority, so only the name proves anything.
            Some(_) if system => Err(refused("`sslrootcert=system` needs `sslmode=verify-full`")),
            Some(SslMode::Require) if self.root.is_some() => Ok(SslMode::VerifyCa),
            Some(SslMode::VerifyCa) if self.root.is_none() => Err(refused(
                "`sslmode=verify-ca` needs a root certificate: set `sslrootcert`, or call `root_certificate(..)`",
            )),
            mode => Ok(mode.unwrap_or_default()),
        }
    }

    /// The files are read for each connection, so a renewed certificate needs no restart.
    pub fn connector(&self, mode: SslMode) -> Result<TlsConnector> {
        let verifies = matches!(mode, SslMode::VerifyCa | SslMode::VerifyFull);
        let mut builder = TlsConnector::builder();
        builder.danger_accept_invalid_certs(!verifies);
        builder.danger_accept_invalid_hostnames(mode != SslMode::VerifyFull);
        postgres_native_tls::set_postgresql_alpn(&mut builder);
        if let Some(file) = self.root_file().filter(|_| verifies) {
            let roots = Certificate::stack_from_pem(&read(file)?).unwrap_or_default();
            if roots.is_empty() {
                return Err(refused(format!("{} holds no PEM certificate", file.display())));
            }
            builder.disable_built_in_roots(true);
            for root in roots {
                builder.add_root_certificate(root);
            }
        }
        match (&self.certificate, &self.key) {
            (Some(certificate), Some(key)) => {
                let identity = Identity::from_pkcs8(&read(certificate)?, &read(key)?);
                builder.identity(identity.map_err(|error| {
                    let (certificate, key) = (certificate.display(), key.display());
                    refused(format!(
                        "{certificate} and {key} are not a PEM certificate and its PKCS #8 key: {error}"
                    ))
                })?);
            }
            (None, None) => {}
            _ => return Err(refused("`sslcert` and `sslkey` need each other")),
        }
        builder.build().map_err(|error| refused(format!("cannot set up TLS: {error}")))
    }
}

fn read(file: &Path) -> Result<Vec<u8>> {
    std::fs::read(file).map_err(|error| refused(format!("cannot read {}: {error}", file.display())))
}
