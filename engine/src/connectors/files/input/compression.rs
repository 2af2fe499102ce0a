//! Gzip and zstd, which are known by their content and not by a file's name.

use std::io::{self, BufRead, BufReader, Read};

use flate2::read::MultiGzDecoder;
use penstock_core::error::Error;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use crate::format::messages::bad_data;

pub(super) type Input = Box<dyn Read + Send>;

/// How much of a file is looked at to tell its compression and its encoding.
pub(super) const MAGIC_BYTES: u64 = 64;

/// The most that a zstd frame may ask to have kept in memory. It is the `zstd` program's own limit.
const MAX_WINDOW_BYTES: u64 = 128 << 20;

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

    /// How long the first frame of zstd data that starts with `magic` is unpacked, or 0 if it does not say.
    pub(super) fn zstd_frame_len(magic: &[u8]) -> u64 {
        let mut frame = FrameDecoder::new();
        frame.set_max_window_size(MAX_WINDOW_BYTES);
        frame.reset(magic).map_or(0, |()| frame.content_size())
    }

    pub(super) fn decoder(self, input: Input) -> Input {
        match self {
            Self::Gzip => Box::new(Gzip(MultiGzDecoder::new(input))),
            Self::Zstd => {
                let mut frame = FrameDecoder::new();
                frame.set_max_window_size(MAX_WINDOW_BYTES);
                Box::new(Zstd { input: BufReader::new(input), frame, in_frame: false })
            }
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

/// Reads frame after frame, and checks their sums, neither of which the decoder does by itself.
struct Zstd {
    input: BufReader<Input>,
    frame: FrameDecoder,
    in_frame: bool,
}

/// The decoder wraps a failure of its input, which is no fault of the data.
fn undecodable(error: FrameDecoderError) -> io::Error {
    let first: &(dyn std::error::Error + 'static) = &error;
    let mut causes = std::iter::successors(Some(first), |error| (*error).source());
    let failure = causes.find_map(|cause| {
        cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref::<Error>().cloned()
    });
    failure.map_or_else(|| damaged(&error), io::Error::other)
}

fn damaged(why: impl std::fmt::Display) -> io::Error {
    bad_data(format_args!("its zstd data is damaged or cut short: {why}"))
}

impl Zstd {
    fn start_frame(&mut self) -> io::Result<()> {
        match self.frame.reset(&mut self.input) {
            Ok(()) => self.in_frame = true,
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => {
                let length = u64::from(length);
                if io::copy(&mut self.input.by_ref().take(length), &mut io::sink())? < length {
                    return Err(damaged("it ends inside a frame"));
                }
            }
            Err(FrameDecoderError::WindowSizeTooBig { .. }) => {
                let advice = "compress it without `--long`";
                return Err(bad_data(format_args!("its zstd window is over 128 MiB: {advice}")));
            }
            Err(error) => return Err(undecodable(error)),
        }
        Ok(())
    }
}

impl Read for Zstd {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            if !self.in_frame {
                if self.input.fill_buf()?.is_empty() {
                    return Ok(0);
                }
                self.start_frame()?;
            } else if self.frame.can_collect() > 0 {
                return self.frame.read(into);
            } else if self.frame.is_finished() {
                let stated = self.frame.get_checksum_from_data();
                if stated.is_some() && stated != self.frame.get_calculated_checksum() {
                    return Err(damaged("its checksum is wrong"));
                }
                self.in_frame = false;
            } else {
                let one = BlockDecodingStrategy::UptoBlocks(1);
                self.frame.decode_blocks(&mut self.input, one).map_err(undecodable)?;
            }
        }
    }
}
