//! Avro's container files.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use penstock::connector::BadRow;
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{ErrorKind, Result};
use penstock_tests::checks::{assert_mentions, sorted};
use penstock_tests::every_type::check_round_trips;

use super::peer;
use super::registry::{Sale, sales};

fn session() -> &'static Session {
    static SESSION: LazyLock<Session> =
        LazyLock::new(|| Session::builder().workers(2).max_batch_bytes(2 << 20).build().unwrap());
    &SESSION
}

/// Each list of rows is a batch.
fn write<T: Record>(batches: &[Vec<T>], files: Files) -> Result<()> {
    let input = MemoryStream::new();
    let writer = session().read_stream().source(input.clone()).load::<T>()?.write_stream();
    let query = writer.sink(files).checkpoint_store(MemoryStore::new()).start()?;
    for batch in batches {
        input.add(batch.clone());
        query.process_all_available()?;
    }
    query.drain()
}

fn read<T: Record>(path: impl Into<PathBuf>) -> Result<Vec<T>> {
    session().read().source(Files::avro(path)).load()?.collect()
}

fn only_file(folder: &Path) -> PathBuf {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files =
        Vec::from_iter(files.filter(|path| path.extension().is_some_and(|it| it == "avro")));
    assert_eq!(files.len(), 1, "{files:?}");
    files[0].clone()
}

#[test]
fn a_record_and_a_row_read_back_what_was_written() {
    check_round_trips("avro");
}

#[test]
fn files_go_both_ways_with_fastavro() {
    let folder = tempfile::tempdir().unwrap();
    for codec in ["snappy", "deflate", "none"] {
        let files = Files::avro(folder.path().join("ours").join(codec)).compression(codec);
        write(&sales().map(|sale| vec![sale]), files.roll_after(days(1))).unwrap();
    }
    peer(&["files", folder.path().to_str().unwrap()]);
    for codec in ["null", "deflate", "snappy", "zstandard"] {
        assert_eq!(read::<Sale>(folder.path().join(codec)).unwrap(), sales(), "{codec}");
    }
    assert_mentions(
        read::<Sale>(folder.path().join("bzip2")).unwrap_err(),
        &["compressed with bzip2"],
    );

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct InFolder {
        id: i64,
        shard: u8,
    }
    fs::create_dir_all(folder.path().join("days/shard=7")).unwrap();
    fs::copy(folder.path().join("null"), folder.path().join("days/shard=7/a.avro")).unwrap();
    assert_eq!(
        read::<InFolder>(folder.path().join("days")).unwrap()[0],
        InFolder { id: 1, shard: 7 }
    );
}

#[test]
fn a_large_file_is_shared_by_workers_and_batches_and_read_once() {
    for codec in ["snappy", "none"] {
        let (folder, sink) = (tempfile::tempdir().unwrap(), MemorySink::new());
        let rows = Vec::from_iter((0..30_000_i64).map(|n| (n, format!("{n:300}"))));
        write(&[rows], Files::avro(folder.path()).compression(codec).roll_after(days(1))).unwrap();
        let rows =
            session().read_stream().source(Files::avro(folder.path())).load::<(i64, String)>();
        let writer = rows.unwrap().map(|row| row.0).write_stream().sink(sink.clone());
        let query = writer.trigger(Trigger::available_now()).start().unwrap();
        query.await_termination().unwrap();
        assert!(sorted(sink.rows()) == Vec::from_iter(0..30_000), "{codec}");
        assert!(query.recent_progress().len() > 2, "{codec}");
    }
}

#[test]
fn a_row_that_does_not_fit_is_bad_and_damage_is_blamed_on_the_file() {
    let (folder, good, bad) =
        (tempfile::tempdir().unwrap(), MemorySink::new(), MemorySink::<BadRow>::new());
    write(&[vec![1_i64, 300, 2]], Files::avro(folder.path()).roll_after(days(1))).unwrap();
    let rows = session().read_stream().source(Files::avro(folder.path())).load::<u8>().unwrap();
    rows.write_stream()
        .sink(good.clone())
        .dead_letters(bad.clone())
        .start()
        .unwrap()
        .drain()
        .unwrap();
    assert_eq!(sorted(good.rows()), [1, 2]);
    assert_mentions(&bad.rows()[0], &[".avro, row ", "300"]);

    let sound = fs::read(only_file(folder.path())).unwrap();
    let header = sound.windows(16).position(|it| sound.ends_with(it)).unwrap() + 16;
    let flipped = |at: usize| [&sound[..at], &[sound[at] ^ 1], &sound[at + 1..]].concat();
    for (bytes, says) in [
        (b"id,name\n1,a\n".to_vec(), "not an Avro container file"),
        (sound[..20].to_vec(), "cut short"),
        (sound[..sound.len() - 3].to_vec(), "cut short"),
        (flipped(sound.len() - 1), "sync marker"),
        (flipped(sound.len() - 17), "checksum"),
        (
            [&sound[..header], b"\x02\xfe\xff\xff\xff\x7f", &sound[sound.len() - 16..]].concat(),
            "64 MiB",
        ),
    ] {
        fs::write(folder.path().join("broken"), bytes).unwrap();
        let error = read::<i64>(folder.path().join("broken")).unwrap_err();
        assert_mentions(&error, &["broken", says]);
        assert_eq!(error.kind(), ErrorKind::Data, "{error}");
    }
}

#[test]
fn a_stream_waits_for_a_file_that_is_cut_short() {
    let (folder, sink) = (tempfile::tempdir().unwrap(), MemorySink::new());
    write(&[vec![1_i64]], Files::avro(folder.path().join("out"))).unwrap();
    let (whole, path) =
        (fs::read(only_file(&folder.path().join("out"))).unwrap(), folder.path().join("a.avro"));
    fs::write(&path, &whole[..whole.len() - 1]).unwrap();
    let rows = session().read_stream().source(Files::avro(folder.path())).load::<i64>().unwrap();
    let query = rows.write_stream().sink(sink.clone()).start().unwrap();
    query.process_all_available().unwrap();
    assert_eq!(sink.rows(), [0; 0]);
    fs::write(&path, whole).unwrap();
    query.drain().unwrap();
    assert_eq!(sink.rows(), [1]);
}
