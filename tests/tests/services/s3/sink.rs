//! The layout of the output, and whose it is.

use penstock::ErrorKind::Query;
use penstock::prelude::*;

use super::rig::{Rig, fails, read, session};

#[test]
fn partitions_are_folders_with_escaped_names() {
    let rig = Rig::new();
    rig.feed(0..2);
    rig.run(rig.input(), rig.output().partition_by(["kind"]), 1).unwrap();
    let [name] = &rig.names("out/kind=even")[..] else { panic!("one file") };
    assert_eq!(rig.text(&format!("out/kind=even/{name}")), "kind,n\neven,0\neven,2\n");
    assert_eq!(rig.names("out/kind=50%25 odd%2Fü").len(), 1);
    rig.assert_shows(4);
}

#[test]
fn a_partition_that_makes_too_long_a_key_is_a_bad_row() {
    #[derive(Clone, Serialize, Deserialize, Record)]
    struct Deep {
        a: String,
        b: String,
        c: String,
        d: String,
    }
    let deep = |part: String| Deep { a: part.clone(), b: part.clone(), c: part.clone(), d: part };
    let (rig, session, input) = (Rig::new(), session(1), MemoryStream::new());
    input.add([deep("x".repeat(250)), deep("y".into())]);
    let writer = session.read_stream().source(input).load::<Deep>().unwrap().write_stream();
    let writer = writer.sink(rig.output().partition_by(["a", "b", "c", "d"])).skip_bad_rows();
    let writer = writer.checkpoint_location(rig.url("checkpoint"));
    writer.trigger(Trigger::available_now()).start().unwrap().await_termination().unwrap();
    let [Deep { a, .. }] = &read(rig.output().recursive()).unwrap()[..] else { panic!("one row") };
    assert_eq!(a, "y");
}

#[test]
fn rolling_joins_commits_under_one_header() {
    let rig = Rig::new();
    (0..3).for_each(|n| rig.put(&format!("in/{n}"), format!("{}\n", 2 * n)));
    let output = rig.output().roll_after(hours(1));
    let query = rig.start(rig.input().max_files_per_trigger(1), output, 1, false).unwrap();
    query.process_all_available().unwrap();
    assert_eq!(rig.names("out"), [""; 0]);
    query.stop().unwrap();
    let [name] = &rig.names("out")[..] else { panic!("one file") };
    assert_eq!(rig.text(&format!("out/{name}")), "kind,n\neven,0\neven,2\neven,4\n");
}

#[test]
fn a_file_of_several_parts_is_written_and_read_in_ranges() {
    let (rig, session, input) = (Rig::new(), session(1), MemoryStream::new());
    let lines: Vec<_> = (0..2_200).map(|n| format!("{n:04}").repeat(1_000)).collect();
    input.add(lines.clone());
    let files = Files::text(rig.url("out")).s3(&rig.s3);
    let writer = session.read_stream().source(input).load::<String>().unwrap().write_stream();
    let writer = writer.sink(files.clone()).checkpoint_location(rig.url("checkpoint"));
    writer.trigger(Trigger::available_now()).start().unwrap().await_termination().unwrap();
    assert_eq!(rig.names("out").len(), 1);
    let mut written = read::<String>(files).unwrap();
    written.sort();
    assert!(written == lines);
}

#[test]
fn a_foreign_checkpoint_is_refused() {
    let (rig, other) = (Rig::new(), Rig::new());
    rig.feed(0..1);
    rig.copy().unwrap();
    fails(other.run(rig.input(), rig.output(), 1), Query, &["output of another query"]);
    assert_eq!(other.names("checkpoint/commits"), [""; 0]);

    other.put("out/day=1/part-00000007-000-abc.csv", "kind,n\n");
    fails(other.copy(), Query, &["part-00000007-000-abc.csv is not of this checkpoint"]);
    rig.assert_shows(2);
}
