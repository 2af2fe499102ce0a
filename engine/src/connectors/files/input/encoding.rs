//! Turns text of any encoding into UTF-8. It takes the word of a byte-order mark or of the user,
//! and never guesses.

use std::io::{self, BufReader, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_rw::{DecodingReader, MalformedError};
use penstock_core::error::{Error, ErrorKind, Result};

use super::compression::Input;
use crate::format::messages::bad_data;

pub(in super::super) fn encoding_named(name: &str) -> Result<&'static Encoding> {
    let find = |name: &str| Encoding::for_label_no_replacement(name.as_bytes());
    find(name).or_else(|| find(&name.replace(['-', '_'], ""))).ok_or_else(|| {
        let examples = "`utf-8`, `utf-16le`, `windows-1252` or `shift_jis`";
        Error::new(ErrorKind::Query, format!("the `encoding` {name:?} is unknown: try {examples}"))
    })
}

/// The encoding of a file that starts with `magic`, or what it is if that is well known not to read as text.
fn encoding_of(
    magic: &[u8],
    named: Option<&'static Encoding>,
) -> Result<&'static Encoding, &'static str> {
    let stated = Encoding::for_bom(magic).map(|(marked, _)| marked).or(named);
    // Most of a header or of JSON's punctuation is ASCII, which has one zero in each UTF-16 unit.
    let units = magic.as_chunks::<2>().0;
    let with_a_zero = units.iter().filter(|[a, b]| (*a == 0) != (*b == 0)).count();
    Err(match magic {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => "UTF-32: save it as UTF-8",
        [b'P', b'K', 3, 4, ..] => "a zip archive or a workbook: unpack it, or save it as CSV",
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "an Excel workbook: save it as CSV",
        [b'P', b'A', b'R', b'1', 0x15, ..] => "a Parquet file, and not text",
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => "compressed by xz: use gzip or zstd",
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => "compressed by bzip2: use gzip or zstd",
        [b'x', 0x01 | 0x9c | 0xda, ..] if stated.is_none() => {
            "compressed by deflate: use gzip or zstd"
        }
        [0x04, 0x22, 0x4d, 0x18, ..] => "compressed by LZ4: use gzip or zstd",
        [0xff, 6, 0, 0, b's', b'N', b'a', ..] => "compressed by Snappy: use gzip or zstd",
        // Hadoop's blocks start with two lengths.
        [0, 0..8, _, _, 0, 0..8, ..] if stated.is_none() => {
            "likely compressed by Hadoop's Snappy or LZ4: use gzip or zstd"
        }
        _ if stated.is_none() && with_a_zero * 2 > units.len() => {
            "likely UTF-16 with no byte-order mark: set the option `encoding` to `utf-16le` or `utf-16be`"
        }
        _ => return Ok(stated.unwrap_or(UTF_8)),
    })
}

pub(super) fn is_utf8(magic: &[u8], named: Option<&'static Encoding>) -> bool {
    encoding_of(magic, named) == Ok(UTF_8)
}

/// `input`, which starts with `magic`, as UTF-8.
pub(super) fn to_utf8(
    magic: &[u8],
    named: Option<&'static Encoding>,
    input: Input,
) -> io::Result<Input> {
    let encoding =
        encoding_of(magic, named).map_err(|what| bad_data(format_args!("it is {what}")))?;
    if encoding == UTF_8 {
        return Ok(input);
    }
    let decoder = encoding.new_decoder_with_bom_removal();
    Ok(Box::new(MarkDamage(DecodingReader::new(BufReader::new(input), decoder))))
}

/// Gives a byte that is not UTF-8 for what is malformed. That makes a bad row of just the row that
/// it is in.
struct MarkDamage<R>(R);

impl<R: Read> Read for MarkDamage<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match self.0.read(into) {
            Err(error) if MalformedError::wrapped_in(&error).is_some() => {
                [0xff].as_slice().read(into)
            }
            outcome => outcome,
        }
    }
}
