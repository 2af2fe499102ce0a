//! Turns text of any encoding into UTF-8. It takes the word of a byte-order mark or of the user,
//! and recognises UTF-16 by its zeros. It never guesses among the encodings of one byte.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use penstock_core::error::{Error, ErrorKind, Result};

use super::{Input, bad_data};

pub(in super::super) const NOT_UTF8: &str = "is not UTF-8, or not valid in the file's encoding: \
     name that with the option `encoding`, such as `windows-1252`";

pub(in super::super) fn encoding_named(name: &str) -> Result<&'static Encoding> {
    let find = |name: &str| Encoding::for_label_no_replacement(name.as_bytes());
    find(name).or_else(|| find(&name.replace(['-', '_'], ""))).ok_or_else(|| {
        let examples = "`utf-8`, `utf-16le`, `windows-1252` or `shift_jis`";
        Error::new(ErrorKind::Query, format!("the `encoding` {name:?} is unknown: try {examples}"))
    })
}

/// What a file that starts with `magic` is, if it is well known not to be text that can be read.
fn foreign(magic: &[u8]) -> Option<&'static str> {
    Some(match magic {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => "UTF-32: save it as UTF-8",
        [b'P', b'K', 3, 4, ..] => "a zip archive or a workbook: unpack it, or save it as CSV",
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "an Excel workbook: save it as CSV",
        [b'P', b'A', b'R', b'1', 0x15, ..] => "a Parquet file, and not text",
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => "compressed by xz: use gzip or zstd",
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => "compressed by bzip2: use gzip or zstd",
        _ => return None,
    })
}

fn detect(magic: &[u8], named: Option<&'static Encoding>) -> &'static Encoding {
    // Most of a header or of JSON's punctuation is ASCII, which has one zero in each UTF-16 unit.
    let units = magic.as_chunks::<2>().0;
    let zero_at = |at: usize| {
        units.iter().filter(|unit| unit[at] == 0 && unit[1 - at] != 0).count() * 2 > units.len()
    };
    match (Encoding::for_bom(magic), named) {
        (Some((marked, _)), _) => marked,
        (_, Some(named)) => named,
        _ if zero_at(1) => UTF_16LE,
        _ if zero_at(0) => UTF_16BE,
        _ => UTF_8,
    }
}

pub(super) fn is_utf8(magic: &[u8], named: Option<&'static Encoding>) -> bool {
    foreign(magic).is_none() && detect(magic, named) == UTF_8
}

/// `input`, which starts with `magic`, as UTF-8.
pub(super) fn to_utf8(
    magic: &[u8],
    named: Option<&'static Encoding>,
    input: Input,
) -> io::Result<Input> {
    if let Some(what) = foreign(magic) {
        return Err(bad_data(format_args!("it is {what}")));
    }
    let encoding = detect(magic, named);
    if encoding == UTF_8 {
        return Ok(input);
    }
    Ok(Box::new(Transcoder {
        input: BufReader::with_capacity(32 << 10, input),
        decoder: Some(encoding.new_decoder_with_bom_removal()),
        text: vec![0; 64 << 10],
        unread: 0..0,
    }))
}

struct Transcoder {
    input: BufReader<Input>,
    /// `None` once the input has ended.
    decoder: Option<Decoder>,
    text: Vec<u8>,
    unread: Range<usize>,
}

impl Read for Transcoder {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let Some(decoder) = &mut self.decoder else { return Ok(0) };
            let (bytes, room) = (self.input.fill_buf()?, self.text.len() - 1);
            let last = bytes.is_empty();
            let (outcome, read, written) =
                decoder.decode_to_utf8_without_replacement(bytes, &mut self.text[..room], last);
            self.input.consume(read);
            self.unread = 0..written;
            match outcome {
                // A byte that UTF-8 never has makes a bad row of just the row that it is in.
                DecoderResult::Malformed(..) => {
                    self.text[written] = 0xff;
                    self.unread.end += 1;
                }
                DecoderResult::InputEmpty if last => self.decoder = None,
                _ => {}
            }
        }
        let len = (&self.text[self.unread.clone()]).read(into)?;
        self.unread.start += len;
        Ok(len)
    }
}
