//! A few bytes, held in place.

/// The most bytes that fit.
pub(crate) const CAPACITY: usize = 39;

/// Up to [`CAPACITY`] bytes, then zeros, and their number in the last byte.
///
/// It is built from whole words, for speed. `memcpy` would store the bytes in pieces of other sizes
/// than the loads that later move the value, and each such load stalls the processor.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Packed([u64; 5]);

/// Eight bytes from `start`, with zeros after the end of `bytes`, which are at least eight.
#[inline(always)]
fn word(bytes: &[u8], start: usize) -> u64 {
    let from = start.min(bytes.len() - 8);
    let word = bytes[from..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
    word.unbounded_shr(8 * (start - from) as u32)
}

impl Packed {
    /// `None` if there are too many.
    #[inline(always)]
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let len = bytes.len();
        let mut words = match len {
            0 => [0; 5],
            1..4 => {
                let byte = |at: usize| u64::from(bytes[at]) << (8 * at);
                [byte(0) | byte(len / 2) | byte(len - 1), 0, 0, 0, 0]
            }
            4..8 => {
                let (low, high) = (*bytes.first_chunk()?, *bytes.last_chunk()?);
                let [low, high] = [low, high].map(|half| u64::from(u32::from_le_bytes(half)));
                [low | high << (8 * (len - 4)), 0, 0, 0, 0]
            }
            8..=CAPACITY => {
                [word(bytes, 0), word(bytes, 8), word(bytes, 16), word(bytes, 24), word(bytes, 32)]
            }
            _ => return None,
        };
        words[4] |= (len as u64) << 56;
        Some(Self(words.map(u64::to_le)))
    }

    /// A number in the place of bytes that do not fit.
    #[inline]
    pub fn pointing_to(place: usize) -> Self {
        Self([place as u64, 0, 0, 0, u64::MAX])
    }

    /// Its last word, which may lie in another cache line than its first.
    #[inline(always)]
    pub fn last_word(&self) -> &u64 {
        &self.0[4]
    }

    /// The bytes, or what [`Packed::pointing_to`] was given.
    #[inline(always)]
    pub fn bytes(&self) -> Result<&[u8], usize> {
        let all: &[u8; 40] = bytemuck::cast_ref(&self.0);
        all.get(..usize::from(all[CAPACITY])).ok_or(self.0[0] as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_comes_back_or_is_refused() {
        let all: Vec<u8> = (200..=255).collect();
        for len in 0..all.len() {
            let packed = Packed::new(&all[..len]);
            let expected = (len <= CAPACITY).then_some(Ok(&all[..len]));
            assert_eq!(packed.as_ref().map(Packed::bytes), expected);
        }
        assert_eq!(Packed::pointing_to(7).bytes(), Err(7));
    }
}
