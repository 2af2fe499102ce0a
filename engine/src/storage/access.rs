//! From a location and settings to the storage that they name. Only this module has to tell whether
//! the feature `s3` is on.

use std::path::Path;
use std::sync::Arc;

use penstock_core::error::{Result, refused};

use super::bucket::{Bucket, is_url};
use super::local::LocalStore;
#[cfg(feature = "s3")]
use super::s3::S3;
use super::store::Store;
use crate::config::Settings;
use crate::options::Options;

/// The store that a checkpoint's location names.
pub(crate) fn at(location: &Path, settings: &Settings) -> Result<Arc<dyn Store>> {
    if is_url(location) {
        return Ok(Access::default().or_session(settings)?.connect(location)?);
    }
    match location.to_str().and_then(|location| location.split_once("://")) {
        Some((scheme, _)) => Err(refused(format!(
            "a checkpoint location is a folder or starts with s3://, and {scheme}://.. is a URL \
             of another kind"
        ))),
        None => Ok(Arc::new(LocalStore::new(location))),
    }
}

/// How to reach an object store, as far as the user has said.
#[derive(Clone, Debug, Default)]
pub(crate) struct Access {
    #[cfg(feature = "s3")]
    pub given: Option<S3>,
    /// The settings by name, which count only if none are `given`.
    options: Options,
}

impl Access {
    #[cfg(feature = "s3")]
    pub const OPTIONS: &[&str] = S3::OPTIONS;
    #[cfg(not(feature = "s3"))]
    pub const OPTIONS: &[&str] = &[];

    /// Takes those of a reader's or writer's options that are among [`Self::OPTIONS`].
    pub fn of(options: &Options) -> Result<Self> {
        let mut access = Self::default();
        for name in Self::OPTIONS {
            options.get(name)?.into_iter().for_each(|value| access.options.set(name, value));
        }
        Ok(access)
    }

    /// Fills in the session's options for `s3`. Credentials are taken as a whole or not at all.
    pub fn or_session(mut self, settings: &Settings) -> Result<Self> {
        const CREDENTIALS: [&str; 4] =
            ["access_key_id", "secret_access_key", "session_token", "anonymous"];
        let Some(defaults) = settings.formats.get("s3").filter(|_| cfg!(feature = "s3")) else {
            return Ok(self);
        };
        let mut defaults = defaults.clone().resolve(None, Self::OPTIONS, "`s3`")?;
        if CREDENTIALS.iter().any(|name| matches!(self.options.get::<String>(name), Ok(Some(_)))) {
            CREDENTIALS.iter().for_each(|name| drop(defaults.remove(name)));
        }
        self.options = self.options.resolve(Some(&defaults), Self::OPTIONS, "`s3`")?;
        Ok(self)
    }

    /// The bucket of `url`, with its settings checked. It makes no request.
    #[cfg(feature = "s3")]
    pub fn connect(&self, url: &Path) -> Result<Arc<dyn Connection>> {
        let url = url.to_str().ok_or_else(|| refused("a URL must be UTF-8"))?;
        let s3 = match &self.given {
            Some(given) => given.at(url),
            None => S3::new(url).with_options(&self.options)?,
        };
        s3.check()?;
        Ok(Arc::new(s3))
    }

    #[cfg(not(feature = "s3"))]
    pub fn connect(&self, _: &Path) -> Result<Arc<dyn Connection>> {
        Err(refused(
            "an s3:// location needs the feature `s3` of penstock: turn it on in Cargo.toml",
        ))
    }
}

/// A bucket, which is also a store below the URL that it was reached by.
pub(crate) trait Connection: Bucket + Store {}

impl<T: Bucket + Store> Connection for T {}

#[cfg(all(test, not(feature = "s3")))]
mod tests {
    use super::*;

    #[test]
    fn a_url_without_the_feature_names_it() {
        let store = at(Path::new("s3://bucket/a"), &Settings::default());
        assert!(store.is_err_and(|error| error.to_string().contains("the feature `s3`")));
    }
}
