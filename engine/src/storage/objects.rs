//! What the rest of the engine knows of an object store. It is the same with and without the feature
//! `s3`, so that only this module has to tell.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::time::Timestamp;
use serde::{Deserialize, Serialize};

#[cfg(feature = "s3")]
use super::S3;
use super::Store;
use crate::config::Settings;
use crate::options::Options;

pub(crate) const SCHEME: &str = "s3://";

pub(crate) fn is_url(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(SCHEME.as_bytes())
}

/// Whether this part of a key leads to no folder, as in `in//a.csv` and `in/./a.csv`. A key with
/// such a part is listed, but no request can name it.
pub(crate) fn is_stray(part: &str) -> bool {
    ["", ".", ".."].contains(&part)
}

/// One version of an object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Object {
    pub len: u64,
    /// In whole seconds, since a listing may be more exact than a request for the one object.
    pub modified: Timestamp,
    pub etag: Option<String>,
}

/// A multipart upload. No listing shows its object until it is completed, which happens only once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Upload {
    pub id: String,
    pub parts: Vec<String>,
    pub len: u64,
}

/// Objects by their URLs. Each call waits out an outage for a while, and its errors name the URL.
pub(crate) trait Objects: Store {
    fn head(&self, url: &Path) -> Result<Option<Object>>;

    /// The objects in a folder, or with `deep` at any depth, by their paths within it. These are
    /// as the server has them, and may have [stray](is_stray) parts or control characters.
    fn under(&self, folder: &Path, deep: bool) -> Result<Vec<(String, Object)>>;

    fn read(&self, url: &Path) -> Result<Option<Vec<u8>>>;

    /// The bytes from `start` to `end`, which must lie in `object`. It fails if that has been replaced.
    fn read_range(&self, url: &Path, object: &Object, start: u64, end: u64) -> Result<Vec<u8>>;

    fn write(&self, url: &Path, body: &[u8]) -> Result<()>;

    /// Writes an object unless it exists. `false` may also mean that an earlier try of this call did.
    fn create(&self, url: &Path, parts: &[&[u8]]) -> Result<bool>;

    /// Refuses a server on which [`Self::create`] overwrites. It leaves an object at `probe`.
    fn check_create(&self, probe: &Path) -> Result<()>;

    /// Copies an object on the server, and says whether it could: that has limits of size and place.
    /// It fails if the object has been replaced, or the copy is not there afterwards.
    fn copy(&self, from: &Path, object: &Object, to: &Path) -> Result<bool>;

    fn remove(&self, url: &Path) -> Result<()>;

    /// Deletes an object unless it has been replaced, and says whether it is gone. A server without
    /// conditional deletes takes whatever is there.
    fn remove_version(&self, url: &Path, object: &Object) -> Result<bool>;

    /// Begins an upload and gives its id.
    fn begin(&self, url: &Path) -> Result<String>;

    /// Sends all of an upload, which is about `len` bytes, in bounded memory.
    fn send(&self, url: &Path, id: String, body: &mut dyn Read, len: u64) -> Result<Upload>;

    /// Shows an upload's object, or gives `false` if it has been completed, aborted or spoilt already.
    fn complete(&self, url: &Path, upload: &Upload) -> Result<bool>;

    /// Drops an upload, unless it has been completed or aborted already.
    fn abort(&self, url: &Path, id: &str) -> Result<()>;
}

/// How to reach an object store, as far as the user has said.
#[derive(Clone, Debug, Default)]
pub(crate) struct Access {
    #[cfg(feature = "s3")]
    pub given: Option<S3>,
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

    /// The store of `url`, with its settings checked. It makes no request.
    #[cfg(feature = "s3")]
    pub fn connect(&self, url: &Path) -> Result<Arc<dyn Objects>> {
        let url =
            url.to_str().ok_or_else(|| Error::new(ErrorKind::Query, "a URL must be UTF-8"))?;
        let s3 = match &self.given {
            Some(given) => given.at(url),
            None => S3::new(url).with_options(&self.options)?,
        };
        s3.check()?;
        Ok(Arc::new(s3))
    }

    #[cfg(not(feature = "s3"))]
    pub fn connect(&self, _: &Path) -> Result<Arc<dyn Objects>> {
        let message =
            "an s3:// location needs the feature `s3` of penstock: turn it on in Cargo.toml";
        Err(Error::new(ErrorKind::Query, message))
    }
}

#[cfg(all(test, not(feature = "s3")))]
mod tests {
    use super::*;

    #[test]
    fn a_url_without_the_feature_names_it() {
        let store = crate::storage::at(Path::new("s3://bucket/a"), &Settings::default());
        assert!(store.is_err_and(|error| error.to_string().contains("the feature `s3`")));
    }
}
