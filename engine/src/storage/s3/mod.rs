//! Amazon S3, and servers that speak its protocol.

mod client;
mod config;
mod fault;
#[cfg(test)]
mod fuzz_tests;
mod requests;
mod starts;
mod transport;
mod xml;

use std::any::Any;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::error::Result;

use self::client::Client;
use self::config::{Config, both};
use self::starts::Starts;
use super::bucket::Bucket;
use super::store::Store;
use super::volume::Volume;
use crate::options::Options;

/// A place in a bucket, and how to reach it. It needs the feature `s3`.
///
/// It is a [`Store`] for a checkpoint, and gives its settings to
/// [`Files::s3`](crate::connectors::Files::s3). What is not set here is taken from the usual `AWS_*`
/// variables. The cloud's metadata address is never called without
/// [`metadata_credentials`](Self::metadata_credentials).
///
/// ```no_run
/// use penstock::prelude::*;
/// use penstock::storage::S3;
///
/// let s3 = S3::new("s3://logs/checkpoints/errors")
///     .endpoint("https://minio.example.com")
///     .keys("pipeline", std::env::var("PIPELINE_SECRET")?);
///
/// let session = Session::new()?;
/// let lines = session.read_stream().source(Files::text("s3://logs/in/").s3(&s3)).load::<String>()?;
/// let writer = lines.filter(|line| line.contains("ERROR")).write_stream();
/// let query = writer.sink(Files::text("s3://logs/errors/").s3(&s3)).checkpoint_store(s3).start()?;
/// # Ok::<(), BoxError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct S3 {
    url: String,
    config: Config,
    /// By bucket. Clones share them, and so their connections.
    clients: Arc<Mutex<HashMap<String, Arc<Client>>>>,
    starts: Arc<Starts>,
}

impl S3 {
    /// The place `s3://bucket/prefix`. The bucket must exist. Settings are checked when a query starts.
    pub fn new(url: impl Into<String>) -> Self {
        let (config, clients, starts) = Default::default();
        Self { url: url.into(), config, clients, starts }
    }

    /// Another place, in any bucket, with the same settings.
    pub fn at(&self, url: impl Into<String>) -> Self {
        Self { url: url.into(), starts: Arc::default(), ..self.clone() }
    }

    fn with(mut self, change: impl FnOnce(&mut Config)) -> Self {
        change(&mut self.config);
        Self { clients: Arc::default(), ..self }
    }

    /// The server, such as `https://minio.example.com:9000`. It is otherwise `AWS_ENDPOINT_URL_S3`,
    /// `AWS_ENDPOINT_URL`, or Amazon's. With `http://`, nothing is encrypted.
    pub fn endpoint(self, url: impl Into<String>) -> Self {
        self.with(|config| config.endpoint = Some(url.into()))
    }

    /// The bucket's region. It is otherwise `AWS_REGION`, `AWS_DEFAULT_REGION`, or `us-east-1`.
    pub fn region(self, region: impl Into<String>) -> Self {
        self.with(|config| config.region = Some(region.into()))
    }

    /// The keys to sign with. No credentials are then taken from the environment.
    pub fn keys(self, access_key_id: impl Into<String>, secret: impl Into<String>) -> Self {
        self.with(|config| config.keys = Some((access_key_id.into(), secret.into())))
    }

    /// The token that goes with temporary [`keys`](Self::keys). It is not renewed.
    pub fn session_token(self, token: impl Into<String>) -> Self {
        self.with(|config| config.session_token = Some(token.into()))
    }

    /// Signs no request, for a public bucket.
    pub fn anonymous(self) -> Self {
        self.with(|config| config.anonymous = true)
    }

    /// Where there are no other credentials, asks the cloud's metadata address for those of the
    /// ECS task, EKS pod or EC2 instance, and renews them.
    pub fn metadata_credentials(self) -> Self {
        self.with(|config| config.metadata_credentials = true)
    }

    /// Puts the bucket in front of the server's name, and not in the path.
    pub fn virtual_hosted(self) -> Self {
        self.with(|config| config.virtual_hosted = true)
    }

    /// Has the server encrypt what is written with this KMS key, and not as the bucket otherwise does.
    pub fn kms_key(self, key_id: impl Into<String>) -> Self {
        self.with(|config| config.kms_key = Some(key_id.into()))
    }

    /// Trusts the certificates in this PEM file as well as the system's. It is otherwise `AWS_CA_BUNDLE`.
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        self.with(|config| config.ca_file = Some(path.into()))
    }

    /// How long a request is tried again while the server is away or busy, which is otherwise a minute.
    pub fn retry_for(self, time: Duration) -> Self {
        self.with(|config| config.retry_for = Some(time))
    }

    pub(super) const OPTIONS: &[&str] = &[
        "endpoint",
        "region",
        "access_key_id",
        "secret_access_key",
        "session_token",
        "anonymous",
        "metadata_credentials",
        "virtual_hosted",
        "kms_key",
        "ca_file",
        "retry_for_ms",
    ];

    pub(super) fn with_options(self, options: &Options) -> Result<Self> {
        let flag = |name| options.get(name).map(Option::unwrap_or_default);
        let keys = (options.get("access_key_id")?, options.get("secret_access_key")?);
        let config = Config {
            endpoint: options.get("endpoint")?,
            region: options.get("region")?,
            keys: both(keys, "the options `access_key_id` and `secret_access_key`")?,
            session_token: options.get("session_token")?,
            anonymous: flag("anonymous")?,
            metadata_credentials: flag("metadata_credentials")?,
            virtual_hosted: flag("virtual_hosted")?,
            kms_key: options.get("kms_key")?,
            ca_file: options.get("ca_file")?,
            retry_for: options.get("retry_for_ms")?.map(Duration::from_millis),
        };
        Ok(self.with(|own| *own = config))
    }

    /// Refuses a URL or settings that cannot work, without a request.
    pub(super) fn check(&self) -> Result<()> {
        self.resolve(Path::new(&self.url)).map(drop)
    }

    fn resolve(&self, url: &Path) -> Result<(Arc<Client>, object_store::path::Path)> {
        let (bucket, key) = client::split(url)?;
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(&bucket) {
            return Ok((client.clone(), key));
        }
        let client = Arc::new(client::build(&self.config, &bucket)?);
        clients.insert(bucket, client.clone());
        Ok((client, key))
    }

    fn url_of(&self, path: &str) -> PathBuf {
        format!("{}/{path}", self.url.trim_end_matches('/')).into()
    }
}

impl Store for S3 {
    fn location(&self) -> String {
        // What does not parse may have keys in it.
        match client::split(Path::new(&self.url)) {
            Ok(_) => self.url.trim_end_matches('/').to_owned(),
            Err(_) => "an invalid S3 URL".to_owned(),
        }
    }

    fn put_if_absent(&self, path: &str, parts: &[&[u8]]) -> Result<bool> {
        self.create(&self.url_of(path), parts)
    }

    fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.read(&self.url_of(path))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.names(&self.url_of(folder))
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.remove(&self.url_of(path))
    }

    /// A bucket has no locks, so fencing is all that keeps two runs apart. This checks that it will.
    fn lock(&self, _: &str) -> Result<Box<dyn Any + Send>> {
        self.check_create(&self.url_of("probe"))?;
        Ok(Box::new(()))
    }
}

/// Shows the place alone, since the settings hold secrets.
impl std::fmt::Debug for S3 {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("S3").field(&self.location()).finish()
    }
}
