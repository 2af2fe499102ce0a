//! Says that a file does not have a key, with one load from memory.

/// With this many, about one absent key in a hundred gets through.
const BITS_PER_KEY: usize = 12;

/// A Bloom filter in which all of a key's bits lie in one word.
pub(super) struct Filter(Vec<u64>);

impl Filter {
    pub fn new(keys: usize) -> Self {
        Self(vec![0; (keys * BITS_PER_KEY).div_ceil(64).max(1)])
    }

    /// A worker has only some key groups, so the word is chosen by what follows the group.
    #[inline]
    fn place(&self, rank: u64) -> (usize, u64) {
        let word = (u128::from(rank << 12) * self.0.len() as u128) >> 64;
        (word as usize, (0..5).fold(0, |bits, n| bits | 1 << (rank >> (6 * n) & 63)))
    }

    #[inline]
    pub fn insert(&mut self, rank: u64) {
        let (word, bits) = self.place(rank);
        self.0[word] |= bits;
    }

    #[inline]
    pub fn may_have(&self, rank: u64) -> bool {
        let (word, bits) = self.place(rank);
        self.0[word] & bits == bits
    }

    pub fn memory(&self) -> usize {
        size_of_val(&self.0[..])
    }
}
