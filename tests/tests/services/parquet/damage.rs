//! Files that are damaged or are not Parquet, and columns that are never read.

use std::fs;

use penstock::ErrorKind;
use penstock::prelude::*;

use super::rig::*;

#[test]
fn only_the_columns_that_a_query_uses_are_read() {
    let folder = Folder::new();
    write(&trips(), folder.files("out")).unwrap();
    folder.python(
        "
import glob
[name] = glob.glob('out/*.parquet')
data, group = bytearray(open(name, 'rb').read()), pq.ParquetFile(name).metadata.row_group(0)
for c in map(group.column, range(group.num_columns)):
    # An address has no blank, and a tuple none either, so those are read whether used or not.
    if c.path_in_schema.split('.')[0] not in ['id', 'host', 'pair']:
        start = c.dictionary_page_offset or c.data_page_offset
        data[start:start + c.total_compressed_size] = b'\\xff' * c.total_compressed_size
open('damaged', 'wb').write(data)
",
    );
    let session = session(1);
    let trips = || session.read().source(folder.files("damaged")).load::<Trip>().unwrap();
    let ids = stream_query! { from t in trips(); select t.id; };
    assert_eq!(ids.collect().unwrap(), [u64::MAX, 0, 1]);
    let times = stream_query! { from t in trips(); select t.began; };
    assert_mentions(times.collect().unwrap_err(), &["damaged: it is damaged"]);
}

#[test]
fn a_query_that_uses_no_column_still_gets_every_row() {
    let folder = Folder::new();
    write(&vec![sale("a", 1); 5_000], folder.files("out")).unwrap();
    let session = session(2);
    let sales = session.read().source(folder.files("out")).load::<Sale>().unwrap();
    assert_eq!(sales.using_only(&[]).collect().unwrap(), vec![sale("", None); 5_000]);
}

#[test]
fn a_file_that_is_not_whole_parquet_is_named() {
    let folder = Folder::made_by(
        "
write('sound', {'n': range(1000)}, compression='none', use_dictionary=False, write_page_checksum=True)
write('brotli', {'n': [1]}, compression='brotli')
",
    );
    let sound = fs::read(folder.path("sound")).unwrap();
    let (mut flipped, mut long) = (sound.clone(), sound.clone());
    flipped[4_000] ^= 1;
    long[sound.len() - 6] = 0x7f;
    for (name, bytes, why) in [
        ("text", &b"n\n1\n2\n3\n4\n5\n6\n"[..], "not a Parquet file"),
        ("tiny", b"P", "not a Parquet file"),
        ("cut", &sound[..sound.len() / 2], "cut short"),
        ("long", &long, "footer is longer"),
        ("flipped", &flipped, "checksum"),
    ] {
        fs::write(folder.path(name), bytes).unwrap();
        let error = folder.read::<i64>(name).unwrap_err();
        assert_mentions(&error, &[&format!("/{name}: "), why]);
        assert_eq!(error.kind(), ErrorKind::Data);
    }
    assert_eq!(folder.read::<i64>("brotli").unwrap(), [1]);
}

#[test]
fn damage_anywhere_is_blamed_on_the_file() {
    let folder = Folder::new();
    write(&trips(), folder.files("out")).unwrap();
    let sound = fs::read(&visible(&folder.path("out"))[0]).unwrap();
    let mut refused = 0;
    for at in (0..sound.len()).step_by(sound.len() / 150) {
        let mut bytes = sound.clone();
        bytes[at] ^= 0x5a;
        fs::write(folder.path("hurt"), bytes).unwrap();
        if let Err(error) = folder.read::<Trip>("hurt") {
            assert_mentions(&error, &["/hurt"]);
            assert_eq!(error.kind(), ErrorKind::Data, "byte {at}: {error}");
            refused += 1;
        }
    }
    assert!(refused > 20, "{refused}");
}
