//! Reads zstd, for compressed files and for Avro's blocks.

use std::io::{self, BufRead, Read};

use penstock_core::error::Error;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use super::messages::bad_data;

/// The most that a zstd frame may ask to have kept in memory. It is the `zstd` program's own limit.
const MAX_WINDOW_BYTES: u64 = 128 << 20;

fn frame_decoder() -> FrameDecoder {
    let mut frame = FrameDecoder::new();
    frame.set_max_window_size(MAX_WINDOW_BYTES);
    frame
}

/// How long the first frame of data that starts with `magic` is unpacked, or 0 if it does not say.
pub(crate) fn first_frame_len(magic: &[u8]) -> u64 {
    let mut frame = frame_decoder();
    frame.reset(magic).map_or(0, |()| frame.content_size())
}

/// Reads frame after frame, and checks their sums, neither of which the decoder does by itself.
pub(crate) struct Zstd<R> {
    input: R,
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

impl<R: BufRead> Zstd<R> {
    pub fn new(input: R) -> Self {
        Self { input, frame: frame_decoder(), in_frame: false }
    }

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

impl<R: BufRead> Read for Zstd<R> {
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
