//! Damaged input for Avro's schemas and files.

use penstock_core::row::Row;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use super::Avro;
use super::bytes::put_bytes;
use super::container::{Block, Codec, Header};
use crate::format::fuzz_tests::{MemoryFile, WIDE, Wide, first_line_and_rest, rows_of};
use crate::format::{BuiltIn, Encode, FileFormat, Layout};
use crate::fuzz::fuzz;

/// A file whose blocks have one row each.
fn file_of(schema: &str, codec: Codec, blocks: &[&[u8]]) -> Vec<u8> {
    let header = Header { schema: schema.to_owned(), codec, sync: *b"0123456789abcdef" };
    let mut file = Vec::new();
    header.write(&mut file);
    for stored in blocks {
        header.write_block(&Block { rows: 1, stored: stored.to_vec() }, &mut file);
    }
    file
}

/// Whether every row is sound, as one type or the other.
fn read(file: &MemoryFile) -> bool {
    let avro = BuiltIn::named("avro").unwrap();
    let is_typed = rows_of::<Wide>(&avro, file).is_ok_and(|rows| rows.bad == 0);
    rows_of::<Row>(&avro, file).is_ok_and(|rows| rows.bad == 0) || is_typed
}

/// A sample is a schema, and on the next line a row. The file around them stays sound.
#[test]
fn fuzz_avro_schemas_and_rows() {
    let mut own = format!("{}\n", Avro::new().schema_of::<Wide>().unwrap()).into_bytes();
    Avro::new().encode(&serde_json::from_str::<Wide>(WIDE).unwrap(), &mut own).unwrap();
    let other = r#"{"type":"record","name":"Sale","namespace":"a.b","fields":[
        {"name":"ID","type":"int","default":0},{"name":"title","aliases":["name"],"type":"bytes"},
        {"name":"price","type":{"type":"fixed","name":"F","size":2,"logicalType":"decimal","precision":4,"scale":2}},
        {"name":"at","type":{"type":"long","logicalType":"timestamp-millis"}},
        {"name":"clock","type":{"type":"int","logicalType":"time-millis"}},
        {"name":"kind","type":{"type":"enum","name":"c.Kind","symbols":["PLAIN"]}},
        {"name":"gaps","type":{"type":"map","values":{"type":"array","items":"null"}}},
        {"name":"next","type":["null","a.b.Sale"]}]}"#;
    let other = other.replace('\n', "") + "\n\x02\x02a\x04\x01\x02\x02\0\x01\x08\x02k\x06\0\0\0";
    let linked = r#"{"type":"record","name":"L","fields":[{"name":"next","type":["null","L"]}]}"#;
    fuzz(&[own, other.into(), format!("{linked}\n\x02\x02\0").into()], |bytes| {
        let (schema, row) = first_line_and_rest(bytes);
        read(&MemoryFile::new(&file_of(&String::from_utf8_lossy(schema), Codec::Null, &[row])))
    });
}

#[test]
fn fuzz_avro_files() {
    let schema = r#"{"type":"record","name":"R","fields":[{"name":"name","type":"string"}]}"#;
    let mut row = Vec::new();
    put_bytes(&mut row, WIDE.as_bytes());
    let samples = [Codec::Null, Codec::Deflate, Codec::Snappy].map(|codec| {
        let block = codec.compress(&row).unwrap();
        file_of(schema, codec, &[&block[..]; 3])
    });
    let avro = BuiltIn::named("avro").unwrap();
    let Layout::Binary(layout) = avro.layout() else { unreachable!() };
    fuzz(&samples, |bytes| {
        let (file, len) = (MemoryFile::new(bytes), bytes.len() as u64);
        let _ = (layout.splits(&file), layout.ending(&file, bytes, bytes));
        read(&file.part(len * 2 / 3..len));
        read(&file)
    });
}

#[test]
fn a_zstd_block_may_have_several_frames() {
    let frames =
        [&b"\x08ab"[..], b"cd"].map(|part| compress_to_vec(part, CompressionLevel::Fastest));
    let block = Block { rows: 1, stored: frames.concat() };
    assert_eq!(block.unpack(Codec::Zstandard).unwrap(), b"\x08abcd");
}

#[test]
fn a_snappy_block_may_claim_only_what_it_could_hold() {
    let unpacked = |stored| Block { rows: 1, stored }.unpack(Codec::Snappy);
    let zeros = vec![0; 1 << 18];
    assert!(unpacked(Codec::Snappy.compress(&zeros).unwrap()).unwrap() == zeros);
    let error = unpacked(b"\xfe\xff\xff\x1f\0a0000".to_vec()).unwrap_err();
    assert!(error.to_string().contains("too short"), "{error}");
}
