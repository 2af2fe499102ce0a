//! From settings and the environment to a client.
//!
//! `object_store` calls the metadata address whenever it is given no other credentials. So it never
//! reads the environment itself, and every way through [`with_credentials`] but the one that the
//! user must ask for either gives it some or fails.

use std::path::{Path, PathBuf};
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::client::{HttpConnector, ReqwestConnector};
use object_store::{Certificate, ClientOptions, HeaderMap, RetryConfig};
use penstock_core::error::{Context, Result, refused};
use reqwest::Url;

use super::super::bucket::SCHEME;
use super::config::{Config, both, variable};
use super::transport::Transport;

/// S3's limit.
const MAX_KEY_BYTES: usize = 1024;

/// The way to one bucket.
pub(super) struct Client {
    pub store: AmazonS3,
    /// What it builds shares the store's connections and credentials.
    builder: AmazonS3Builder,
}

impl Client {
    /// A store whose requests have `etag`, if there is one, in the header `condition`.
    /// `object_store` has no other way to put a condition on a copy or a delete.
    pub fn conditional(
        &self,
        condition: &'static str,
        etag: Option<&str>,
    ) -> object_store::Result<AmazonS3> {
        let mut headers = HeaderMap::new();
        if let Some(etag) = etag.and_then(|etag| etag.parse().ok()) {
            headers.insert(condition, etag);
        }
        let options = ClientOptions::new().with_default_headers(headers);
        self.builder.clone().with_client_options(options).build()
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

/// The bucket and the key of a URL.
pub(super) fn split(url: &Path) -> Result<(String, object_store::path::Path)> {
    let url = url.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
    let rest = url.strip_prefix(SCHEME).unwrap_or_default();
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    if !is_name(bucket) {
        // It is not repeated, in case it has keys in it.
        return Err(refused(
            "an S3 URL is s3://bucket/prefix, and a bucket's name has only letters, digits, `-`, \
             `.` and `_`: give keys and the endpoint as settings",
        ));
    }
    match object_store::path::Path::parse(key) {
        Ok(parsed) if !key.starts_with('/') && key.len() <= MAX_KEY_BYTES => {
            Ok((bucket.to_owned(), parsed))
        }
        _ => Err(refused(format!(
            "{url:?} is no valid key: it has an empty part, `.`, `..` or a control character, or \
             is longer than {MAX_KEY_BYTES} bytes"
        ))),
    }
}

pub(super) fn build(config: &Config, bucket: &str) -> Result<Client> {
    let mut builder = with_credentials(AmazonS3Builder::new(), config)?;
    let region = config.region.clone().or_else(|| variable("AWS_REGION"));
    if let Some(region) = region.or_else(|| variable("AWS_DEFAULT_REGION")) {
        if !is_name(&region) {
            return Err(refused(format!("{region:?} is not the name of an S3 region")));
        }
        builder = builder.with_region(region);
    }
    let endpoint = endpoint(config, bucket)?;
    let is_plain = endpoint.as_ref().is_some_and(|url| url.scheme() == "http");
    if let Some(endpoint) = endpoint {
        builder = builder.with_endpoint(endpoint.as_str().trim_end_matches('/'));
    }
    if let Some(key) = &config.kms_key {
        builder = builder.with_sse_kms_encryption(key);
    }
    // No request carries much more than 8 MiB, but a slow link may be shared by many.
    let mut options =
        ClientOptions::new().with_allow_http(is_plain).with_timeout(Duration::from_secs(120));
    let ca_file = config.ca_file.clone().or_else(|| variable("AWS_CA_BUNDLE").map(PathBuf::from));
    if let Some(path) = ca_file.filter(|_| !is_plain) {
        options =
            certificates(&path)?.into_iter().fold(options, ClientOptions::with_root_certificate);
    }
    let builder = builder
        .with_bucket_name(bucket)
        .with_virtual_hosted_style_request(config.virtual_hosted)
        // `object_store` would repeat a request with its first signature, which expires.
        .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
        // Objects are deleted one at a time, and not every server has the call for many.
        .with_disable_bulk_delete(true);
    connect(builder, options)
        .map_err(|error| refused(format!("the S3 settings cannot be used: {error}")))
}

fn connect(builder: AmazonS3Builder, options: ClientOptions) -> object_store::Result<Client> {
    let transport = Transport(ReqwestConnector::default().connect(&options)?);
    let mut builder = builder.with_client_options(options);
    // Credentials that are fetched keep connections of their own, which have other rules.
    if builder.get_config_value(&Key::AccessKeyId).is_none() {
        let credentials = builder.clone().build()?.credentials().clone();
        builder = builder.with_credentials(credentials);
    }
    let builder = builder.with_http_connector(transport);
    Ok(Client { store: builder.clone().build()?, builder })
}

fn certificates(path: &Path) -> Result<Vec<Certificate>> {
    let pem = std::fs::read(path).context(|| format!("cannot read {}", path.display()))?;
    let found = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| refused(format!("{} is not a PEM file of certificates", path.display())))
}

fn endpoint(config: &Config, bucket: &str) -> Result<Option<Url>> {
    let given = config.endpoint.clone().or_else(|| variable("AWS_ENDPOINT_URL_S3"));
    let Some(given) = given.or_else(|| variable("AWS_ENDPOINT_URL")) else { return Ok(None) };
    let is_bare = |url: &Url| {
        ["http", "https"].contains(&url.scheme())
            && url.username().is_empty()
            && url.password().or(url.query()).or(url.fragment()).is_none()
    };
    let mut url = Url::parse(&given).ok().filter(is_bare).ok_or_else(|| {
        refused("the S3 endpoint must be like https://host:port, with no user, password or query")
    })?;
    if config.virtual_hosted {
        let host = url.domain().map(|domain| format!("{bucket}.{domain}"));
        if host.is_none_or(|host| url.set_host(Some(&host)).is_err()) {
            return Err(refused("`virtual_hosted` needs an endpoint with a name, not an address"));
        }
    }
    Ok(Some(url))
}

fn with_credentials(builder: AmazonS3Builder, config: &Config) -> Result<AmazonS3Builder> {
    if config.session_token.is_some() && config.keys.is_none() {
        return Err(refused("an S3 `session_token` needs the keys that go with it"));
    }
    if config.anonymous {
        if config.keys.is_some() {
            return Err(refused("S3 cannot be both `anonymous` and given keys"));
        }
        // The keys sign nothing. They keep the client from looking for others.
        return with_keys(builder.with_skip_signature(true), ("none".into(), "none".into()), None);
    }
    if let Some(keys) = config.keys.clone() {
        return with_keys(builder, keys, config.session_token.clone());
    }
    let keys = (variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"));
    if let Some(keys) = both(keys, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")? {
        return with_keys(builder, keys, variable("AWS_SESSION_TOKEN"));
    }
    let pass_on = |builder: AmazonS3Builder, (name, key): (&str, Key)| match variable(name) {
        Some(value) => builder.with_config(key, value),
        None => builder,
    };
    if let Some((file, role)) =
        variable("AWS_WEB_IDENTITY_TOKEN_FILE").zip(variable("AWS_ROLE_ARN"))
    {
        let builder =
            builder.with_config(Key::WebIdentityTokenFile, file).with_config(Key::RoleArn, role);
        let names = [
            ("AWS_ROLE_SESSION_NAME", Key::RoleSessionName),
            ("AWS_ENDPOINT_URL_STS", Key::StsEndpoint),
        ];
        return Ok(names.into_iter().fold(builder, pass_on));
    }
    if !config.metadata_credentials {
        return Err(refused(
            "there are no S3 credentials: give keys, set AWS_ACCESS_KEY_ID and \
             AWS_SECRET_ACCESS_KEY, or choose `metadata_credentials` to ask the cloud's metadata \
             address or `anonymous` for a public bucket",
        ));
    }
    let names = [
        ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", Key::ContainerCredentialsRelativeUri),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", Key::ContainerCredentialsFullUri),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", Key::ContainerAuthorizationTokenFile),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", Key::MetadataEndpoint),
    ];
    Ok(names.into_iter().fold(builder, pass_on))
}

fn with_keys(
    builder: AmazonS3Builder,
    (id, secret): (String, String),
    token: Option<String>,
) -> Result<AmazonS3Builder> {
    // The signer panics on what cannot be in a header, such as the line break that ends a file.
    let is_bad = |text: &String| text.is_empty() || text.contains(char::is_control);
    if [&id, &secret].into_iter().chain(&token).any(is_bad) {
        return Err(refused("an S3 key or session token is empty, or has a line break in it"));
    }
    let builder = builder.with_access_key_id(id).with_secret_access_key(secret);
    Ok(token.into_iter().fold(builder, AmazonS3Builder::with_token))
}
