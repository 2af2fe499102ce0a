//! Gathers the files of many commits into fewer and larger ones: when, and which.
//!
//! A commit of a sink that rolls moves its files, as *segments*, to `.penstock/held`. A *roll* joins
//! the oldest segments of a partition folder and publishes the result. `disk` and `roll_log` each
//! make that safe against a crash.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use penstock_core::error::Result;
use penstock_core::time::Timestamp;
use twox_hash::XxHash3_64;

use super::super::names::natural;
use super::super::options::SinkOptions;
use super::output::{Ages, HELD, Output, STAGING};
use crate::storage::{Found, Object};

/// Where, within the sink's folder, a file is held that starts with `header`.
pub(super) fn segment_path(folder: &str, name: &str, header: &[u8]) -> String {
    format!("{STAGING}/{HELD}/{folder}.{name}~{}-{:x}", header.len(), XxHash3_64::oneshot(header))
}

#[derive(Clone)]
pub(super) struct Segment {
    pub path: PathBuf,
    /// The name that it would be published under.
    pub name: String,
    /// The length and hash of its header. Only segments with equal tags are joined.
    pub tag: String,
    /// Its version, in a bucket.
    pub object: Option<Object>,
    len: u64,
}

impl Segment {
    /// Those of a partition folder, oldest first.
    pub fn all_in(output: &Output, partition: &Path) -> Result<Vec<Self>> {
        fn parts(name: &str) -> Option<(&str, &str)> {
            name.strip_prefix('.')?.rsplit_once('~')
        }
        let (folder, mut segments) = (output.held().join(partition), Vec::new());
        let found = output.volume.list(&folder, false, &|name, _| parts(name).is_some())?;
        for Found { name, object } in found.into_iter().flatten() {
            let path = folder.join(&name);
            let len = match &object {
                Some(object) => Some(object.len),
                None => output.volume.stat(&path)?.map(|stat| stat.len),
            };
            if let Some(((name, tag), len)) = parts(&name).zip(len) {
                segments.push(Self { path, name: name.into(), tag: tag.into(), object, len });
            }
        }
        segments.sort_by(|a, b| natural(&a.name, &b.name));
        Ok(segments)
    }

    pub fn header_len(&self) -> u64 {
        self.tag.split('-').next().and_then(|len| len.parse().ok()).unwrap_or(0)
    }
}

/// How far a roll goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Upto {
    /// The segments that do not fill a file stay.
    FullFiles,
    All,
}

pub(super) struct Rolled {
    bytes_left: u64,
    has_published: bool,
}

/// Has `join` make files of about `max_bytes` of `segments`, in order.
pub(super) fn gather(
    segments: &[Segment],
    max_bytes: Option<u64>,
    upto: Upto,
    mut join: impl FnMut(&[Segment]) -> Result<()>,
) -> Result<Rolled> {
    let (mut rest, max_bytes) = (segments, max_bytes.unwrap_or(u64::MAX));
    while let [first, others @ ..] = rest {
        let (mut len, mut count) = (first.len, 1);
        for next in others {
            let more = next.len.saturating_sub(next.header_len());
            if next.tag != first.tag || len + more > max_bytes {
                break;
            }
            (len, count) = (len + more, count + 1);
        }
        if count == rest.len() && len < max_bytes && upto == Upto::FullFiles {
            return Ok(Rolled { bytes_left: len, has_published: count < segments.len() });
        }
        join(&rest[..count])?;
        rest = &rest[count..];
    }
    Ok(Rolled { bytes_left: 0, has_published: true })
}

/// When to roll. It only says when to look: a roll goes by the segments that it finds.
#[derive(Default)]
pub(super) struct Schedule {
    /// By partition folder.
    waiting: BTreeMap<PathBuf, Waiting>,
}

#[derive(Default)]
struct Waiting {
    bytes: u64,
    /// When the oldest segment was committed.
    since: Option<Timestamp>,
}

impl Schedule {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// The schedule of what earlier runs have left, which has waited since the times of `ages`.
    pub fn resumed(held: Vec<(PathBuf, Rolled)>, ages: &Ages) -> Self {
        let waiting = |(partition, rolled): (PathBuf, Rolled)| {
            let since = ages.get(&partition).copied().filter(|_| !rolled.has_published);
            (partition, Waiting { bytes: rolled.bytes_left, since })
        };
        let held = held.into_iter().filter(|(_, rolled)| rolled.bytes_left > 0);
        Self { waiting: held.map(waiting).collect() }
    }

    pub fn ages(&self) -> Ages {
        let since = |(partition, it): (&PathBuf, &Waiting)| Some((partition.clone(), it.since?));
        self.waiting.iter().filter_map(since).collect()
    }

    pub fn add(&mut self, partition: PathBuf, bytes: u64) {
        self.waiting.entry(partition).or_default().bytes += bytes;
    }

    /// Rolls what is full or old enough at `now`, and gives when the next will be old enough.
    pub fn release(
        &mut self,
        options: &SinkOptions,
        now: Timestamp,
        roll: &dyn Fn(&Path, Upto) -> Result<Rolled>,
    ) -> Result<Option<Timestamp>> {
        let due = |since: Timestamp| options.roll_after.map_or(Timestamp::MAX, |age| since + age);
        for (partition, waiting) in &mut self.waiting {
            let is_due = due(*waiting.since.get_or_insert(now)) <= now;
            if is_due || options.roll_at_bytes.is_some_and(|max| waiting.bytes >= max) {
                let rolled = roll(partition, if is_due { Upto::All } else { Upto::FullFiles })?;
                waiting.bytes = rolled.bytes_left;
                if rolled.has_published {
                    // What a full file leaves over is of the newest commit.
                    waiting.since = Some(now);
                }
            }
        }
        self.waiting.retain(|_, waiting| waiting.bytes > 0);
        let oldest = self.waiting.values().filter_map(|waiting| waiting.since).min();
        Ok(oldest.filter(|_| options.roll_after.is_some()).map(due))
    }
}
