//! The requests. Each is safe to repeat, and is repeated, newly signed, until `retry_for` has passed.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use object_store::aws::AmazonS3;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use penstock_core::error::{Context, Error, ErrorKind, Result, refused};
use penstock_core::time::Timestamp;

use super::super::bucket::{Bucket, Upload};
use super::super::handle::Handle;
use super::super::object::{Object, ReadObject, START_BYTES};
use super::super::stat::Stat;
use super::super::volume::{Filter, Found, Kind, Volume};
use super::transport::{Listed, Listing};
use super::{S3, client, fault};
use crate::io::on_network;

const PART_BYTES: u64 = 8 << 20;

/// S3's limits.
const MAX_PARTS: u64 = 10_000;
const MAX_COPY_BYTES: u64 = 5_000_000_000;

type Answer<T> = object_store::Result<T>;

/// Whether this part of a key leads to no folder, as in `in//a.csv` and `in/./a.csv`. A key with
/// such a part is listed, but no request can name it.
fn is_stray(part: &str) -> bool {
    ["", ".", ".."].contains(&part)
}

fn described(meta: &ObjectMeta) -> Object {
    let modified = Timestamp::from_secs(meta.last_modified.timestamp());
    Object { len: meta.size, modified, etag: meta.e_tag.clone() }
}

fn if_found<T>(answer: Answer<T>) -> Answer<Option<T>> {
    match answer {
        Err(failure) if fault::is_missing(&failure) => Ok(None),
        answer => answer.map(Some),
    }
}

impl S3 {
    fn request<T>(
        &self,
        verb: &str,
        url: &Path,
        send: impl AsyncFn(&AmazonS3, &Key) -> Answer<T>,
    ) -> Result<T> {
        self.retry(verb, url, async |client, key| send(&client.store, key).await)
    }

    fn retry<T>(
        &self,
        verb: &str,
        url: &Path,
        send: impl AsyncFn(&client::Client, &Key) -> Answer<T>,
    ) -> Result<T> {
        let ((client, key), start) = (self.resolve(url)?, Instant::now());
        let mut pause = Duration::from_millis(50);
        loop {
            let failure = match on_network(send(&client, &key))? {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            let error = fault::explain(&failure, &self.config)
                .context(format!("cannot {verb} {}", url.display()));
            if !fault::is_transient(&failure) || start.elapsed() >= self.config.retry_for() {
                return Err(error);
            }
            tracing::warn!("{error}; trying again");
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_secs(2));
        }
    }

    /// The keys that start with `prefix`, and without `deep` the prefixes of the folders there.
    /// It gives only those that come after the key `offset`.
    fn list_keys(
        &self,
        folder: &Path,
        prefix: &str,
        deep: bool,
        offset: Option<String>,
    ) -> Result<(Listed, Vec<Object>)> {
        let delimiter = (!deep).then(|| "/".into());
        let mut options = PaginatedListOptions { delimiter, offset, ..Default::default() };
        options.extensions.insert(Listing);
        let (mut all, mut objects) = (Listed::default(), Vec::new());
        loop {
            let mut page = self.request("list", folder, async |s3, _| {
                let prefix = Some(prefix).filter(|prefix| !prefix.is_empty());
                s3.list_paginated(prefix, options.clone()).await
            })?;
            let listed: Listed = page.result.extensions.remove().unwrap_or_default();
            if listed.keys.len() != page.result.objects.len() {
                let message = format!("cannot list {}: the answer is malformed", folder.display());
                return Err(Error::new(ErrorKind::Io, message));
            }
            all.keys.extend(listed.keys);
            all.prefixes.extend(listed.prefixes);
            objects.extend(page.result.objects.iter().map(described));
            options.page_token = page.page_token.filter(|token| !token.is_empty());
            if options.page_token.is_none() {
                return Ok((all, objects));
            }
        }
    }

    /// The objects in a folder, or with `deep` below it, by their paths within it as the server
    /// has them. Without `deep`, it also gives all that is below the subfolders which it `enters`.
    fn under(
        &self,
        folder: &Path,
        deep: bool,
        enters: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<(String, Object)>> {
        let key = self.resolve(folder)?.1;
        let start = if key.as_ref().is_empty() { String::new() } else { format!("{key}/") };
        let (mut prefixes, mut found) = (vec![(start.clone(), deep)], Vec::new());
        while let Some((prefix, deep)) = prefixes.pop() {
            let (listed, objects) = self.list_keys(folder, &prefix, deep, None)?;
            for (key, object) in listed.keys.iter().zip(objects) {
                // Some tools make an empty object to stand for a folder.
                let is_folder = key.ends_with('/') && object.len == 0;
                if let Some(name) = key.strip_prefix(&start).filter(|_| !is_folder) {
                    found.push((name.to_owned(), object));
                }
            }
            for inner in listed.prefixes {
                let part = inner.strip_prefix(&prefix).and_then(|rest| rest.strip_suffix('/'));
                if part.is_some_and(is_stray) {
                    prefixes.push((inner, false));
                } else if part.is_some_and(enters) {
                    prefixes.push((inner, true));
                }
            }
        }
        Ok(found)
    }

    fn fetch(&self, url: &Path, object: &Object, start: u64, end: u64) -> Result<Vec<u8>> {
        if start >= end {
            return Ok(Vec::new());
        }
        self.request("read", url, async |s3, key| {
            let (if_match, range) = (object.etag.clone(), Some((start..end).into()));
            let options = GetOptions { if_match, range, ..GetOptions::default() };
            Ok(s3.get_opts(key, options).await?.bytes().await?.into())
        })
    }

    /// Says whether it could: there are limits of size and place.
    fn copy_on_server(&self, from: &Path, object: &Object, to: &Path) -> Result<bool> {
        let ((bucket, source), (other, _)) = (client::split(from)?, client::split(to)?);
        if bucket != other || object.len > MAX_COPY_BYTES {
            return Ok(false);
        }
        self.retry("write", to, async |client, key| {
            let unchanged =
                client.conditional("x-amz-copy-source-if-match", object.etag.as_deref())?;
            unchanged.copy(&source, key).await?;
            // The original is deleted next, so the answer alone is not enough.
            match if_found(client.store.head(key).await)? {
                Some(copy) if copy.size == object.len => Ok(true),
                _ => Err(object_store::Error::Generic {
                    store: "S3",
                    source: fault::NotCopied.into(),
                }),
            }
        })
    }
}

impl Volume for S3 {
    fn list(&self, folder: &Path, deep: bool, wanted: Filter<'_>) -> Result<Option<Vec<Found>>> {
        let is_wanted = |key: &str| {
            key.match_indices('/').all(|(end, _)| wanted(&key[..end], Kind::Folder))
                && wanted(key, Kind::File)
        };
        let mut found = Vec::new();
        for (name, object) in self.under(folder, deep, &|name| wanted(name, Kind::Folder))? {
            if !name.split('/').any(is_stray) && !name.contains(|c: char| c.is_ascii_control()) {
                found.extend(is_wanted(&name).then_some(Found { name, object: Some(object) }));
                continue;
            }
            // No request can name it. It counts too if only its stray parts keep it from being wanted.
            let meant: Vec<_> = name.split('/').filter(|part| !is_stray(part)).collect();
            if is_wanted(&name) || is_wanted(&meant.join("/")) {
                let url = format!("{}/{name}", folder.to_string_lossy().trim_end_matches('/'));
                let message = format!(
                    "cannot read {url:?}, whose key has an empty part, `.`, `..` or a control \
                     character: rename it"
                );
                return Err(Error::new(ErrorKind::Data, message));
            }
        }
        Ok(Some(found))
    }

    fn stat(&self, url: &Path) -> Result<Option<Stat>> {
        Ok(self.head(url)?.as_ref().map(Stat::of_object))
    }

    fn open(&self, url: &Path) -> Result<Option<Handle>> {
        Ok(self.head(url)?.map(|object| self.handle(url, object)))
    }

    fn read(&self, url: &Path) -> Result<Option<Vec<u8>>> {
        self.request("read", url, async |s3, key| match if_found(s3.get(key).await)? {
            Some(found) => Ok(Some(found.bytes().await?.into())),
            None => Ok(None),
        })
    }

    fn write(&self, url: &Path, body: &[u8]) -> Result<()> {
        let body = PutPayload::from(body.to_vec());
        self.request("write", url, async |s3, key| s3.put(key, body.clone()).await.map(drop))
    }

    fn create(&self, url: &Path, parts: &[&[u8]]) -> Result<bool> {
        let body = PutPayload::from(parts.concat());
        self.request("write", url, async |s3, key| {
            match s3.put_opts(key, body.clone(), PutMode::Create.into()).await {
                Err(failure) if fault::exists(&failure) => Ok(false),
                answer => answer.map(|_| true),
            }
        })
    }

    fn remove(&self, url: &Path) -> Result<()> {
        self.request("delete", url, async |s3, key| if_found(s3.delete(key).await).map(drop))
    }
}

impl ReadObject for S3 {
    fn read_range(&self, url: &Path, object: &Object, start: u64, end: u64) -> Result<Vec<u8>> {
        let (start, end) = (start.min(object.len), end.min(object.len));
        if end > START_BYTES || start >= end {
            return self.fetch(url, object, start, end);
        }
        let fetch = || self.fetch(url, object, 0, START_BYTES.min(object.len));
        let kept = self.starts.get(url, object, fetch)?;
        Ok(kept.bytes.get(start as usize..end as usize).unwrap_or_default().to_vec())
    }
}

impl Bucket for S3 {
    fn handle(&self, url: &Path, object: Object) -> Handle {
        Handle::of_object(Arc::new(self.clone()), url, object)
    }

    #[cfg(feature = "delta")]
    fn list_after(&self, folder: &Path, name: &str) -> Result<Vec<(String, Object)>> {
        let prefix = format!("{}/", self.resolve(folder)?.1);
        let (listed, objects) =
            self.list_keys(folder, &prefix, false, Some(format!("{prefix}{name}")))?;
        let named = |(key, object): (&String, _)| Some((key.strip_prefix(&prefix)?.into(), object));
        Ok(listed.keys.iter().zip(objects).filter_map(named).collect())
    }

    fn is_empty(&self, folder: &Path, deep: bool) -> Result<bool> {
        Ok(self.under(folder, deep, &|name| name.contains('='))?.is_empty())
    }

    fn head(&self, url: &Path) -> Result<Option<Object>> {
        if self.resolve(url)?.1.as_ref().is_empty() {
            return Ok(None);
        }
        let meta = self.request("read", url, async |s3, key| if_found(s3.head(key).await))?;
        Ok(meta.as_ref().map(described))
    }

    fn check_create(&self, probe: &Path) -> Result<()> {
        let create =
            || self.create(probe, &[b"Penstock checks that this cannot be created twice.\n"]);
        if create()? && create()? {
            return Err(refused(format!(
                "the server let {} be created twice, so it ignores `If-None-Match` and cannot keep \
                 two runs apart: use a server that has conditional writes",
                probe.display()
            )));
        }
        Ok(())
    }

    fn copy(&self, from: &Path, object: &Object, to: &Path) -> Result<()> {
        if self.copy_on_server(from, object, to)? {
            return Ok(());
        }
        let (id, mut body) =
            (self.begin(to)?, self.handle(from, object.clone()).stream(0, object.len));
        let sent = self.send(to, id.clone(), &mut body, object.len);
        let upload = sent.inspect_err(|_| drop(self.abort(to, &id)))?;
        if !self.complete(to, &upload)? && self.head(to)?.is_none() {
            let message = format!("cannot write {}: its upload was aborted", to.display());
            return Err(Error::new(ErrorKind::Io, message));
        }
        Ok(())
    }

    fn remove_version(&self, url: &Path, object: &Object) -> Result<bool> {
        self.retry("delete", url, async |client, key| {
            let mut deleted =
                client.conditional("if-match", object.etag.as_deref())?.delete(key).await;
            if deleted.as_ref().is_err_and(|failure| fault::status(failure) == Some(501)) {
                deleted = client.store.delete(key).await;
            }
            match if_found(deleted) {
                // Some servers answer so for an object that is gone, as after a try that took effect.
                Err(object_store::Error::Precondition { .. }) => {
                    Ok(if_found(client.store.head(key).await)?.is_none())
                }
                deleted => deleted.map(|_| true),
            }
        })
    }

    fn begin(&self, url: &Path) -> Result<String> {
        self.request("write", url, async |s3, key| s3.create_multipart(key).await)
    }

    fn send(&self, url: &Path, id: String, body: &mut dyn Read, len: u64) -> Result<Upload> {
        // Some servers want all parts but the last to be of one size.
        let size = PART_BYTES.max(len.div_ceil(MAX_PARTS));
        let mut upload = Upload { id, parts: Vec::new(), len: 0 };
        loop {
            let mut part = Vec::with_capacity(size.min(len) as usize);
            let read = (&mut *body).take(size).read_to_end(&mut part);
            let read = read.context(|| format!("cannot write {}", url.display()))? as u64;
            if read > 0 || upload.parts.is_empty() {
                let (part, at) = (PutPayload::from(part), upload.parts.len());
                let sent = self.request("write", url, async |s3, key| {
                    s3.put_part(key, &upload.id, at, part.clone()).await
                })?;
                upload.parts.push(sent.content_id);
                upload.len += read;
            }
            if read < size {
                return Ok(upload);
            }
        }
    }

    fn complete(&self, url: &Path, upload: &Upload) -> Result<bool> {
        self.request("write", url, async |s3, key| {
            let parts = upload.parts.iter().map(|id| PartId { content_id: id.clone() }).collect();
            match if_found(s3.complete_multipart(key, &upload.id, parts).await) {
                // MinIO uses up the parts in a completion whose client dies, and keeps the upload.
                Err(error) if error.to_string().contains("<Code>InvalidPart</Code>") => {
                    if_found(s3.abort_multipart(key, &upload.id).await).map(|_| false)
                }
                completed => completed.map(|found| found.is_some()),
            }
        })
    }

    fn abort(&self, url: &Path, id: &str) -> Result<()> {
        self.request("drop the upload of", url, async |s3, key| {
            if_found(s3.abort_multipart(key, &id.to_owned()).await).map(drop)
        })
    }
}
