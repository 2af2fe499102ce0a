//! Gzip and zstd, which are known by their content and not by a file's name.

use std::io::{self, BufReader, Read};

use flate2::read::MultiGzDecoder;

use crate::format::messages::bad_data;
use crate::format::zstd::Zstd;

pub(super) type Input = Box<dyn Read + Send>;

/// How much of a file is looked at to tell its compression and its encoding.
pub(super) const MAGIC_BYTES: u64 = 64;

#[derive(Clone, Copy)]
pub(in super::super) enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub fn of(magic: &[u8]) -> Option<Self> {
        match magic {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Whether a whole file is too short to tell, but starts as compressed data does.
    pub fn is_begun(file: &[u8]) -> bool {
        matches!(file, [0x1f] | [0x28] | [0x28, 0xb5] | [0x28, 0xb5, 0x2f])
    }

    pub(super) fn decoder(self, input: Input) -> Input {
        match self {
            Self::Gzip => Box::new(Gzip(MultiGzDecoder::new(input))),
            Self::Zstd => Box::new(Zstd::new(BufReader::new(input))),
        }
    }
}

struct Gzip(MultiGzDecoder<Input>);

impl Read for Gzip {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
        self.0.read(into).map_err(|error| match error.kind() {
            InvalidData | InvalidInput | UnexpectedEof => {
                bad_data(format_args!("its gzip data is damaged or cut short: {error}"))
            }
            _ => error,
        })
    }
}
