//! Which objects are read, and what becomes of them.

use std::io::Write;

use penstock::ErrorKind::{Data, Io, Query};
use penstock::prelude::*;
use penstock::storage::Store;

use super::relay::relay;
use super::rig::{Number, Rig, fails, read};
use crate::servers::setting;

#[test]
fn a_path_is_a_folder_an_object_or_a_pattern() {
    let rig = Rig::new();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(b"gz\n").unwrap();
    rig.put("in/a-10.txt.gz", gzip.finish().unwrap());
    for name in ["a-2.txt", "b #+.txt", "_SUCCESS", "c.tmp", "day=1/d.txt", "_temporary/e.txt"] {
        rig.put(&format!("in/{name}"), name);
    }
    rig.put("in/empty", "");
    rig.put("input/other.txt", "other");
    let files = |path| Files::text(rig.url(path)).s3(&rig.s3);
    for (files, mut expected) in [
        (files("in"), vec!["a-2.txt", "gz", "b #+.txt", "day=1/d.txt"]),
        (files("in/").recursive(), vec!["a-2.txt", "gz", "b #+.txt", "day=1/d.txt"]),
        (files("in/a-*"), vec!["a-2.txt", "gz"]),
        (files("in/*/*.txt"), vec!["day=1/d.txt"]),
        (files("in/").glob("*.gz"), vec!["gz"]),
        (files("in/_SUCCESS"), vec!["_SUCCESS"]),
        (files("none/"), vec![]),
    ] {
        let mut lines = read::<String>(files.clone()).unwrap();
        lines.sort();
        expected.sort_unstable();
        assert_eq!(lines, expected, "{files:?}");
    }
    fails(read::<String>(files("in/z.txt")), Io, &["in/z.txt", "no such object"]);
}

#[test]
fn a_bad_row_deep_in_a_large_object_is_named_by_its_line() {
    let rig = Rig::new();
    let rows: String = (0..3_000).map(|n| format!("\"{}\n\",{n}\n", "x".repeat(1_000))).collect();
    rig.put("good.csv", format!("kind,n\n{rows}"));
    rig.put("bad.csv", format!("kind,n\n{rows}x,y\n"));
    let read = |path| read::<Number>(Files::csv(rig.url(path)).s3(&rig.s3));
    let mut numbers: Vec<_> = read("good.csv").unwrap().iter().map(|row| row.n).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, (0..3_000).collect::<Vec<_>>());
    fails(read("bad.csv"), Data, &[&rig.url("bad.csv, line 6002")]);
}

#[test]
fn an_object_that_is_replaced_while_it_is_read_fails_the_query() {
    let rig = Rig::new();
    rig.put("a.txt", "old\n");
    let direct = rig.clone();
    let endpoint = relay(move |head, pass_on| {
        if head.contains("range: ") {
            direct.s3.delete("a.txt").unwrap();
            direct.put("a.txt", "new\n");
        }
        pass_on()
    });
    let files = Files::text(rig.url("a.txt")).s3(&rig.s3.clone().endpoint(endpoint));
    fails(read::<String>(files), Io, &["a.txt", "replaced while it was being read"]);
}

#[test]
fn objects_are_deleted_or_archived_and_their_names_serve_again() {
    let rig = Rig::new();
    let input = rig.input().recursive().archive_to(rig.url("in/done/"));
    for n in 0..2 {
        rig.put("in/a.txt", format!("{n}\n"));
        rig.run(input.clone(), rig.output(), 1).unwrap();
    }
    assert_eq!([rig.text("in/done/a.txt"), rig.text("in/done/a.1.txt")], ["0\n", "1\n"]);
    rig.feed(1..4);
    rig.run(rig.input().delete_when_read(), rig.output(), 1).unwrap();
    assert_eq!((rig.names("in").len(), rig.names("in/done").len()), (0, 2));
    rig.assert_shows(8);
}

#[test]
fn an_archive_may_be_in_another_bucket() {
    // To MinIO, each folder of its disk is a bucket.
    std::fs::create_dir(format!("{}/s3/archive", setting("PENSTOCK_TEST_DIR"))).unwrap();
    let (rig, archive) = (Rig::new(), Rig::at("s3://archive/done".into()));
    rig.feed(0..1);
    rig.run(rig.input().archive_to(&archive.root), rig.output(), 1).unwrap();
    assert_eq!((rig.names("in").len(), &*archive.text("0")), (0, "0\n1\n"));
}

#[test]
fn what_a_bucket_cannot_do_is_refused_at_the_start() {
    let rig = Rig::new();
    let start = |input| rig.start(input, rig.output(), 1, false);
    fails(start(rig.input().tail()), Query, &["`tail` cannot follow files in S3"]);
    fails(start(rig.input().archive_to("done")), Query, &["must both be in S3"]);
    fails(start(rig.input().archive_to(rig.url("in"))), Query, &["the folder that is being read"]);
}
