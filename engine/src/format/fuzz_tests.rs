//! Damaged input for the text formats, and for the values that all formats share.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::Waker;

use penstock_core::chunk::in_order;
use penstock_core::codec::decode_key;
use penstock_core::connector;
use penstock_core::connector::edit::Cell;
use penstock_core::connector::engine::erase_reader;
use penstock_core::error::Result;
use penstock_core::record::{Digits, Record, Schema, exact_decimal};
use penstock_core::row::Row;
use penstock_core::time::{Timestamp, WrittenTime};
use penstock_macros::Record;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::scalar::Scalar;
use super::spelling::Spelling;
use super::times::Times;
use super::zstd::Zstd;
use super::{
    BuiltIn, Decode, Decoder, FileFormat, FormatContext, Frame, InputFile, Json, Layout, ReadFiles,
    WriteFiles, binary, folders,
};
use crate::fuzz::{fuzz, fuzz_text, fuzz_with_memory};
use crate::options::Options;
use crate::sealed::Sealed;

macro_rules! records {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Serialize, Deserialize, Record)]
        #[record(crate = crate)]
        $item
    )*};
}

records! {
    pub(super) struct Wide {
        id: i64,
        name: String,
        small: Option<u8>,
        big: Option<i128>,
        ratio: Option<f64>,
        ok: Option<bool>,
        at: Option<Timestamp>,
        kind: Option<Kind>,
        raw: Option<Vec<u8>>,
        list: Option<Vec<Vec<i32>>>,
        map: Option<BTreeMap<u16, f32>>,
        pair: Option<(char, u64)>,
        json: Option<Value>,
        tree: Option<Tree>,
        #[cfg(feature = "rust_decimal")]
        price: Option<rust_decimal::Decimal>,
        #[cfg(feature = "chrono")]
        day: Option<chrono::NaiveDate>,
        #[cfg(feature = "chrono")]
        local: Option<chrono::NaiveDateTime>,
        #[cfg(feature = "uuid")]
        uuid: Option<uuid::Uuid>,
    }

    enum Kind { Plain, Sized { width: u32 } }

    #[serde(tag = "type")]
    enum Tree { Leaf { weight: f64 }, Fork { parts: Vec<Tree> } }
}

pub(super) const WIDE: &str = concat!(
    r#"{"id":-1,"name":"a\"\u00e9","small":255,"big":12345678901234567890123,"ratio":1.5e3,"ok":true,"#,
    r#""at":"2013-01-31T10:00:00Z","kind":{"Sized":{"width":3}},"raw":[0,255],"list":[[1,2],[]],"#,
    r#""map":{"7":0.5},"pair":["é",9],"json":{"a":[null]},"price":"12.50","day":"2013-01-31","#,
    r#""tree":{"type":"Fork","parts":[{"type":"Leaf","weight":2.5}]},"#,
    r#""local":"2013-01-31T10:00:00.5","uuid":"67e55044-10b1-426f-9247-bb680e5fe0c8"}"#,
);

#[derive(Clone)]
pub(super) struct MemoryFile {
    path: PathBuf,
    bytes: Arc<[u8]>,
    range: Option<Range<u64>>,
}

impl MemoryFile {
    pub fn new(bytes: &[u8]) -> Self {
        Self { path: "file".into(), bytes: bytes.into(), range: None }
    }

    pub fn part(&self, range: Range<u64>) -> Self {
        Self { range: Some(range), ..self.clone() }
    }
}

impl Sealed for MemoryFile {}

impl InputFile for MemoryFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn version(&self) -> u64 {
        0
    }

    fn range(&self) -> Option<Range<u64>> {
        self.range.clone()
    }

    fn is_piecewise(&self) -> bool {
        self.range.is_some()
    }

    fn already_read(&self) -> u64 {
        0
    }

    fn read_at(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        Ok(self.bytes.iter().skip(offset as usize).take(len as usize).copied().collect())
    }

    fn bytes(&self, offset: u64) -> Result<Box<dyn Read + Send>> {
        let mut input = Cursor::new(self.bytes.clone());
        input.set_position(offset);
        Ok(Box::new(input))
    }

    fn text(&self, offset: u64) -> Result<Box<dyn Read + Send>> {
        self.bytes(offset)
    }
}

pub(super) struct Rows<T> {
    pub good: Vec<T>,
    pub bad: usize,
}

pub(super) fn rows_of<T: Record>(format: &BuiltIn, file: &MemoryFile) -> Result<Rows<T>> {
    let schema = T::schema();
    let cx = FormatContext::new(&schema);
    ReadFiles::<T>::check_readable(format, &cx)?;
    let mut reader = erase_reader::<T>(format.reader(Arc::new(file.clone()), &cx)?);
    let mut rows = Rows { good: Vec::new(), bad: 0 };
    loop {
        let pulled = reader.pull(0, u64::MAX, Waker::noop(), Timestamp::EPOCH)?;
        rows.good.extend(in_order::<T>(vec![pulled.chunk]));
        rows.bad += pulled.rejected.len();
        if pulled.next == connector::Read::Done {
            return Ok(rows);
        }
    }
}

pub(super) fn first_line_and_rest(bytes: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(b'\n', bytes).map_or((bytes, &[][..]), |at| (&bytes[..at], &bytes[at + 1..]))
}

/// Rows in a form that can be compared even if they hold a NaN.
fn as_json(rows: &impl Serialize) -> String {
    serde_json::to_string(rows).unwrap()
}

/// The good rows of a file, which must be the same when it is read in ranges.
fn rows_of_text<T: Record>(format: &BuiltIn, file: &MemoryFile) -> Option<Vec<T>> {
    let (whole, schema) = (rows_of::<T>(format, file).ok()?, T::schema());
    let Layout::Text(layout) = format.layout() else { unreachable!() };
    let _ = (layout.header_only(file, &schema), layout.can_read_unfinished(file, &schema));
    let _ = (layout.ending(&file.bytes, true), layout.first_row_end(&file.bytes, &schema));
    if let Ok(Some(ranges)) = layout.next_ranges(file, &schema, 0, file.size() / 2 + 1)
        && let Some(cut) = ranges.last().map(|range| range.end)
    {
        let parts = [0..cut, cut..file.size()].into_iter().filter(|range| !range.is_empty());
        let parts = parts.flat_map(|range| rows_of::<T>(format, &file.part(range)).unwrap().good);
        let (parts, whole) = (as_json(&Vec::from_iter(parts)), as_json(&whole.good));
        assert!(parts == whole, "cut at {cut}, it has {parts} and not {whole}");
    }
    Some(whole.good).filter(|rows| whole.bad == 0 && !rows.is_empty())
}

/// Reads a sample whose first line has options, as in `quote='&header=false`, and the rest a file.
/// The line may also give the file's `path`, and the type of its `rows`.
fn read_text_file(name: &str, bytes: &[u8]) -> bool {
    let ((settings, text), mut options) = (first_line_and_rest(bytes), Options::default());
    for (name, value) in
        String::from_utf8_lossy(settings).split('&').filter_map(|it| it.split_once('='))
    {
        options.set(name, value.to_owned());
    }
    let path = options.remove("path").unwrap_or_default().into();
    let (plain, file) =
        (BuiltIn::named(name).unwrap(), MemoryFile { path, ..MemoryFile::new(text) });
    let Ok(format) = plain.clone().with_options(&options) else { return false };
    let rows = match options.remove("rows").as_deref() {
        Some("tuples") => return rows_of_text::<(i64, String)>(&format, &file).is_some(),
        Some("untyped") => return rows_of_text::<Row>(&format, &file).is_some(),
        _ => rows_of_text::<Wide>(&format, &file),
    };
    let Some(rows) = rows else { return false };
    let (schema, mut written) = (Wide::schema(), Vec::new());
    let mut writer = WriteFiles::<Wide>::writer(&plain, &FormatContext::new(&schema)).unwrap();
    rows.iter().for_each(|row| writer.write(row, &mut written).unwrap());
    writer.finish(&mut written).unwrap();
    let again = rows_of::<Wide>(&plain, &MemoryFile::new(&written)).unwrap().good;
    let (again, rows) = (as_json(&again), as_json(&rows));
    assert!(again == rows, "written and read again, it has {again} and not {rows}");
    true
}

#[test]
fn fuzz_csv_files() {
    let samples = [
        "\nid,name,small,big,ratio,ok,at,kind,price,day\n1,\"a \"\"b\"\"\nc\",2,3.0,1e3,t,2013-01-31 10:00,Plain,1.50,2013-01-31\r\n2,b,NA,,NaN,,,,,\n",
        "\nid,name,list,map,pair,json,raw\n1,a,\"[[1],[2]]\",\"{\"\"7\"\":0.5}\",\"[\"\"a\"\",1]\",[[]],[0]\n",
        "decimal_separator=,&thousands_separator=.\n\u{feff}sep=;\nSales\n\nID;Name;Ratio;Price\n1.000;é;1.234,5;0,5\nID;Name;Ratio;Price\n2;b;;\n",
        "delimiter=|&quote='&escape=\\&comment=#&skip_lines=1\nabove\n#'note\nid|name\n1| 'a\\'|\\\\b' \n#\n2|'c\nd'\n",
        "quote=none&keep_padding=true&binary_format=hex&null_values=-,?\nid\tname\traw\tok\n1\t\"a \t00ff\t-\n",
        "path=small=7/day=2013-01-31/a.csv&time_format=%d/%m/%Y %H:%M&time_zone=-05:00\nid,name,at,\n1,a,31/01/2013 10:00,\n",
        "rows=tuples&header=false\n1,a\n2,\"b\"\n",
        "rows=untyped\na;b;\n1;\"[2]\";\n{};NULL;\n",
    ];
    fuzz(&samples, |bytes| read_text_file("csv", bytes));
}

#[test]
fn fuzz_json_files() {
    let samples = [
        &format!("\n{WIDE}\n{{\"id\":2,\"name\":\"b\"}}\r\n"),
        "\n\u{feff}[\n {\"id\": 1, \"name\": \"]\\\"\"},\n {\"id\": 2,\n  \"name\": \"b\", \"ratio\": NaN}, {\"id\":3,\"name\":\"\"}\n]\n",
        "\n{\n\"id\": 1, \"name\": \"a\", \"list\": [[1]]\n}\n{\"id\":2,\"name\":\"b\"},{\"id\":3,\"name\":\"c\"}",
        "path=name=a%20b/a.json&time_format=epoch_seconds&binary_format=base64\n{\"ID\":\"1\",\"at\":1.5,\"raw\":\"AP8=\"}\n",
        "rows=tuples\n[1,\"a\"]\n[2,\"b\"]\n",
        "rows=untyped\n[{\"a\":[1.5,{}]},\n{\"b\":-Infinity}]",
    ];
    fuzz(&samples, |bytes| read_text_file("json", bytes));
}

fn json_decoder<T: Record>() -> impl Decoder<T> {
    Decode::<T>::decoder(Arc::new(Json), &FormatContext::new(&T::schema())).unwrap()
}

#[test]
fn fuzz_json_by_schema() {
    let samples = [
        WIDE,
        r#"{"Id":"12","NAME":"a","Small":"NA","big":1e3,"ratio":-Infinity,"ok":"t","at":1357034400000}"#,
        r#"{"id":1.0,"name":"NaN","ratio":NaN,"price":0.10000000000000000001,"map":{"1":NaN}}"#,
        r#"{"id":1,"name":"","tree":{"type":"Fork","parts":[{"type":"Leaf","weight":0.12345678901234567891}]}}"#,
    ];
    let (mut typed, mut untyped) = (json_decoder::<Wide>(), json_decoder::<Row>());
    fuzz(&samples, |bytes| {
        let row = typed.decode(Frame::new(bytes));
        if untyped.decode(Frame::new(bytes)).is_ok() || row.is_ok() {
            let text = String::from_utf8_lossy(bytes).replace("-Infinity", "null");
            let text = text.replace("Infinity", "null").replace("NaN", "null");
            assert!(serde_json::from_str::<IgnoredAny>(&text).is_ok(), "it is no JSON");
        }
        if let (Ok(row), Ok(plain)) = (&row, serde_json::from_slice::<Wide>(bytes)) {
            assert_eq!((row.id, &row.name), (plain.id, &plain.name));
        }
        row.is_ok()
    });
}

#[test]
fn a_word_for_a_number_counts_only_by_itself() {
    let real = |text: &str| Decode::<f64>::decode(&Json, text.as_bytes()).ok();
    assert_eq!(real("-Infinity"), Some(f64::NEG_INFINITY));
    assert_eq!(["-NaN", "0.NaN", "NaN5", "0.0NaN"].map(real), [None; 4]);
}

#[test]
fn fuzz_numbers_in_cells() {
    let stated = [(None, None), (Some(','), Some('.')), (None, Some(' '))];
    let spellings =
        stated.map(|(decimal, thousands)| Spelling { decimal, thousands, ..Spelling::PLAIN });
    fuzz_text(
        &["-12", "+1.20e1", "\u{2212}1.234.567,50", "12 34 567.0", " .5E-3 ", "inf"],
        |text| {
            let read = spellings.iter().filter(|spelling| {
                let cell = Scalar { spelling, ..Scalar::plain(Some(text), &Schema::Any) };
                let (whole, real) = (i64::deserialize(cell).ok(), f64::deserialize(cell).ok());
                assert!(text.parse::<i64>().ok().is_none_or(|plain| whole == Some(plain)));
                assert!(
                    whole.is_none_or(|whole| real == Some(whole as f64)),
                    "{whole:?} is not {real:?}"
                );
                real.is_some()
            });
            read.count() > 0
        },
    );
}

#[test]
fn fuzz_decimals() {
    fuzz_text(&["-12.50", "+.5", "1e-28", "0E+18", "79228162514264337593543950335.000"], |text| {
        let Some(digits) = Digits::parse(text) else { return false };
        let real: f64 = text.parse().unwrap();
        assert!(digits.scaled(0).is_none_or(|whole| whole as f64 == real));
        if let Ok(exact) = exact_decimal(text) {
            assert_eq!((Digits::parse(&exact), exact.parse()), (Some(digits), Ok(real)));
            assert!(rust_decimal::Decimal::from_str_exact(&exact).is_ok(), "{exact} does not fit");
        }
        true
    });
}

#[test]
fn fuzz_spelled_bytes() {
    fuzz(&["00ff", "\\x00Ff", "[00 FF]", "a\\x00b\\x5c"], |text| {
        let [hex, escaped] = ["hex", "escaped"].map(|form| binary::decode(text, Some(form)).ok());
        if let Some(bytes) = &hex {
            let digits = text.iter().filter(|byte| byte.is_ascii_hexdigit());
            let digits = String::from_iter(digits.map(|byte| char::from(*byte))).to_lowercase();
            assert_eq!(String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))), digits);
        }
        let escapes = text.iter().filter(|byte| **byte == b'\\').count();
        assert!(escaped.as_ref().is_none_or(|bytes| bytes.len() + 3 * escapes == text.len()));
        hex.is_some() || escaped.is_some()
    });
}

#[test]
fn fuzz_partition_folders() {
    let escaped = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    fuzz_text(
        &["in/a=1/b%3D=%C3%A9%2F/a=2/c.csv", "a=__HIVE_DEFAULT_PARTITION__/b=100%/c"],
        |path| {
            let values = folders::values_in(Path::new(path));
            let written = String::from_iter(values.iter().map(|(name, value)| {
                let value =
                    value.as_deref().map_or("__HIVE_DEFAULT_PARTITION__".to_owned(), escaped);
                format!("{}={value}/", escaped(name))
            }));
            assert_eq!(folders::values_in(Path::new(&(written + "file"))), values);
            !values.is_empty()
        },
    );
}

#[test]
fn fuzz_written_times() {
    let samples = [
        "2013-01-31T10:00:00.123456789-05:00[America/New_York]",
        "20130131T100000Z",
        "2013-W05-4T10:00",
        "2013-031 9:30 UTC",
        "2013/1/31 24:00",
        "2013-01-31 11:00:00 +0100 CET m=+0.25",
        "9999-12-31T23:59:60Z",
        "-009999-01-01",
        "1357034400000000us",
    ];
    fuzz_text(&samples, |text| {
        let time = text.parse::<Timestamp>().ok();
        assert!(time.is_none_or(|time| time.to_string().parse() == Ok(time)));
        if let Some(written) = WrittenTime::parse(text) {
            assert_eq!(time, Some(Timestamp::of_written(written)));
            let again = WrittenTime::parse(&written.to_string());
            assert!(
                again.map(WrittenTime::nanos) == Some(written.nanos()),
                "it is shown as {written}"
            );
        }
        time.is_some()
    });
}

/// A sample is a `time_format`, a `time_zone` and a time.
#[test]
fn fuzz_times_by_format() {
    let samples = [
        "||1357034400000",
        "|EST5EDT,M3.2.0,M11.1.0|2013-03-10 03:30",
        "epoch_seconds||-1357034400.1234567891",
        "epoch_nanos|+05:30|1.3570344e18",
        "%d/%m/%Y %I:%M:%S%.f %p|UTC|31/01/2013 10:00:00.5 PM",
        "%a, %e %b %y %T %Z||Thu, 31 Jan 13 10:00:00 GMT",
        "%s%.f||-1.5",
        "%G-%V-%u %R %:z||2013-05-4 10:00 +01:00",
        "%Y%j %H %Q||2013031 10 +0100",
    ];
    fuzz_text(&samples, |sample| {
        let [format, zone, text] = Vec::from_iter(sample.splitn(3, '|'))[..] else { return false };
        let stated = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let times = Times { format: stated(format), zone: stated(zone) };
        times.check().is_ok() && {
            let _ = times.date(text);
            let (time, instant) = (times.timestamp(text), times.instant(text));
            if let (Ok(time), Ok(instant)) = (&time, instant) {
                assert_eq!(*time, Timestamp::of_written(instant));
            }
            time.is_ok()
        }
    });
}

#[test]
fn fuzz_zstd() {
    let frame = compress_to_vec(WIDE.repeat(3).as_bytes(), CompressionLevel::Fastest);
    let plain = compress_to_vec(&b"abc"[..], CompressionLevel::Uncompressed);
    // It has no checksum, so damage to its one raw block goes through.
    let unchecked = [&b"\x28\xb5\x2f\xfd\0\0\x01\x02\0"[..], &[b'a'; 64]].concat();
    let several = [&plain[..], b"\x50\x2a\x4d\x18\x02\0\0\0ab", &plain].concat();
    // A frame may ask for a window of 128 MiB, and the decoder rounds that up.
    fuzz_with_memory(512 << 20, &[&frame, &several, &unchecked], &mut |bytes| {
        Zstd::new(bytes).take(1 << 20).read_to_end(&mut Vec::new()).is_ok()
    });
}

#[test]
fn fuzz_keys() {
    type Key = (String, Vec<Option<i16>>, char, std::net::IpAddr, Timestamp);
    fuzz(&["\x02é\x02\0\x01ab\x01c\x03::1abcdefgh"], |bytes| {
        #[cfg(feature = "rust_decimal")]
        let _ = decode_key::<rust_decimal::Decimal>(bytes);
        #[cfg(feature = "chrono")]
        let _ =
            (decode_key::<chrono::NaiveDate>(bytes), decode_key::<chrono::NaiveDateTime>(bytes));
        #[cfg(feature = "jiff")]
        let _ = (decode_key::<jiff::Timestamp>(bytes), decode_key::<jiff::civil::DateTime>(bytes));
        decode_key::<Key>(bytes).is_ok()
    });
}

/// Cells end where the damage starts, so a row counts as accepted if all its bytes were read.
#[test]
fn fuzz_cells_of_edits() {
    fuzz(&["\0\x02\x03abc\x01\x03\0"], |bytes| {
        let mut written = Vec::new();
        Cell::all(bytes).for_each(|cell| cell.write(&mut written));
        assert!(Cell::all(&written).eq(Cell::all(bytes)));
        written == bytes
    });
}
