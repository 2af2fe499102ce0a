//! The hash of a key, and the worker that it belongs to. Checkpoints file state by this hash, so it
//! is part of their format.

/// State is filed under this many key groups, whatever the number of workers.
pub const KEY_GROUPS: usize = 4096;

/// The bits of a key's hash that are its group. Hash tables use the lowest and the highest bits, so
/// these come from the middle.
pub(crate) const KEY_GROUP_BITS: u64 = (KEY_GROUPS as u64 - 1) << 32;

/// The fixed hash of an encoded key.
#[inline]
pub fn hash_key(key: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(key)
}

/// The key group of `hash`.
#[inline]
pub fn group_of(hash: u64) -> usize {
    ((hash & KEY_GROUP_BITS) >> KEY_GROUP_BITS.trailing_zeros()) as usize
}

/// The worker that owns the key group of `hash`.
#[inline]
pub fn worker_of(hash: u64, workers: usize) -> usize {
    group_of(hash) * workers / KEY_GROUPS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_xxh3_with_no_seed() {
        assert_eq!(hash_key(b""), 0x2d06_8005_38d3_94c2);
    }
}
