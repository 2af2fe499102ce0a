//! What a release has left staged in a bucket must be published by every later one.
//!
//! A sample is all the objects that a crash left. Its uploads were on another server, so they are
//! gone as if they had expired, and its files come from their spares.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use penstock::Result;
use penstock::prelude::*;
use penstock::storage::Store;
use penstock_tests::golden::{files_in, missing, samples, write};

use super::relay::{is_completion, relay};
use super::rig::{Number, Rig, session};
use crate::servers::setting;

struct Crash {
    name: &'static str,
    rolls: bool,
    /// The first request that found the server gone, once the second batch had come.
    is_last: fn(&str) -> bool,
}

const CRASHES: [Crash; 3] = [
    Crash { name: "s3_staged", rolls: false, is_last: is_completion },
    // The first batch is held, and the second is committed but not yet held.
    Crash { name: "s3_held", rolls: true, is_last: is_completion },
    // Both are held, and the roll of one partition is committed.
    Crash {
        name: "s3_rolled",
        rolls: true,
        is_last: |head| is_completion(head) && !head.contains("/held/"),
    },
];

/// Writes `batches` of four numbers, and calls `before` ahead of each.
fn run(rig: &Rig, rolls: bool, known: u32, batches: u32, before: impl Fn(u32)) -> Result<()> {
    let (session, input) = (session(1), MemoryStream::new());
    let add = |batch: u32| input.add(4 * batch..4 * batch + 4);
    (0..known).for_each(add);
    let numbers = session.read_stream().source(input.clone()).load::<u32>()?;
    let rows = numbers.map(|n| Number { kind: ["even", "odd"][n as usize % 2].into(), n });
    let output = rig.output().partition_by(["kind"]);
    let writer = rows.write_stream().sink(if rolls { output.roll_after(hours(1)) } else { output });
    let query = writer.checkpoint_store(rig.s3.at(rig.url("checkpoint"))).start()?;
    for batch in known..batches {
        before(batch);
        add(batch);
        query.process_all_available()?;
    }
    query.stop()
}

#[test]
fn what_a_golden_crash_left_in_a_bucket_is_published() {
    for Crash { name, rolls, .. } in CRASHES {
        for sample in samples(name, 1) {
            let (rig, requests) = (Rig::new(), Arc::new(Mutex::new(String::new())));
            let mut upload_ids = Vec::new();
            for path in files_in(&sample) {
                let bytes = std::fs::read(sample.join(&path)).unwrap();
                if path.ends_with(".tmp") {
                    let note: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
                    upload_ids.push(note["id"].as_str().unwrap().to_owned());
                }
                rig.put(&path, bytes);
            }
            let seen = requests.clone();
            let endpoint = relay(move |head, pass_on| {
                if is_completion(head) {
                    seen.lock().unwrap().push_str(head);
                }
                pass_on()
            });
            run(&rig.with(|s3| s3.endpoint(endpoint)), rolls, 2, 3, drop).unwrap();
            assert_eq!(rig.shown(), Vec::from_iter(0..12), "{name}");
            assert!(!upload_ids.is_empty(), "{name}");
            assert!(upload_ids.iter().all(|id| requests.lock().unwrap().contains(id)), "{name}");
            assert!(keys(&rig).iter().all(|key| !key.contains(".tmp") && !key.contains("/held/")));
        }
    }
}

/// MinIO keeps each object as a folder with this file in it.
fn keys(rig: &Rig) -> Vec<String> {
    let folder = rig.root.replace("s3:/", &format!("{}/s3", setting("PENSTOCK_TEST_DIR")));
    let files = files_in(Path::new(&folder));
    files.iter().filter_map(|path| Some(path.strip_suffix("/xl.meta")?.to_owned())).collect()
}

#[test]
#[ignore = "it writes to the repository"]
fn write_missing_golden_crashes() {
    for Crash { name, rolls, is_last } in CRASHES {
        let Some(sample) = missing(name) else { continue };
        let (rig, gone, armed) =
            (Rig::new(), AtomicBool::new(false), Arc::new(AtomicBool::new(false)));
        let is_armed = armed.clone();
        let endpoint = relay(move |head, pass_on| {
            let ends = is_armed.load(Ordering::SeqCst) && is_last(head);
            if gone.fetch_or(ends, Ordering::SeqCst) || ends { Vec::new() } else { pass_on() }
        });
        let cut = rig.with(|s3| s3.endpoint(endpoint).retry_for(Duration::ZERO));
        run(&cut, rolls, 0, 2, |batch| armed.store(batch == 1, Ordering::SeqCst)).unwrap_err();
        for key in keys(&rig) {
            write(&sample.join(&key), &rig.s3.get(&key).unwrap().unwrap());
        }
    }
}
