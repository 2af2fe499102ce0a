//! Variable-length integers and length-prefixed bytes, read with bounds checks.

use crate::error::{Error, ErrorKind, Result};

/// The bit of each byte of a number that says that another byte follows.
const MORE: u64 = 0x8080_8080_8080_8080;

/// Appends `n`, seven bits a byte, low bits first.
///
/// Up to eight bytes are made as one word, since the end of a loop over them is hard to predict.
#[inline]
pub fn put_varint(out: &mut Vec<u8>, n: u64) {
    if n < 0x80 {
        return out.push(n as u8);
    } else if n >> 56 != 0 {
        return put_long_varint(out, n);
    }
    let len = n.ilog2() / 7 + 1;
    let word = n & 0x0fff_ffff | (n & 0x00ff_ffff_f000_0000) << 4;
    let word = word & 0x0000_3fff_0000_3fff | (word & 0x0fff_c000_0fff_c000) << 2;
    let word = word & 0x007f_007f_007f_007f | (word & 0x3f80_3f80_3f80_3f80) << 1;
    let end = out.len() + len as usize;
    out.extend_from_slice(&(word | MORE >> (72 - 8 * len)).to_le_bytes());
    out.truncate(end);
}

fn put_long_varint(out: &mut Vec<u8>, mut n: u64) {
    while n >= 0x80 {
        out.push(n as u8 | 0x80);
        n >>= 7;
    }
    out.push(n as u8);
}

/// Appends `n` in zigzag form, so that small negative numbers stay short.
#[inline]
pub fn put_signed(out: &mut Vec<u8>, n: i64) {
    put_varint(out, ((n << 1) ^ (n >> 63)) as u64);
}

/// Appends the length and then the bytes.
#[inline]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Reads what the `put_` functions wrote. Damaged input gives an error, never a panic.
#[derive(Clone, Debug)]
pub struct Cursor<'a>(&'a [u8]);

#[cold]
pub(crate) fn damaged(what: &str) -> Error {
    Error::new(ErrorKind::Corrupt, format!("damaged encoding: {what}"))
}

impl<'a> Cursor<'a> {
    /// A cursor at the start of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// What has not been read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    /// The next `len` bytes.
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(|| damaged("it ends early"))
    }

    /// The next `N` bytes.
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or_else(|| damaged("it ends early"))?;
        self.0 = rest;
        Ok(*bytes)
    }

    /// The next byte.
    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        self.array().map(|[byte]| byte)
    }

    /// See [`put_varint`].
    #[inline]
    pub fn varint(&mut self) -> Result<u64> {
        let word = self.0.first_chunk().map_or(MORE, |word| u64::from_le_bytes(*word));
        let ends = !word & MORE;
        if ends == 0 {
            return self.varint_by_bytes();
        }
        self.0 = &self.0[ends.trailing_zeros() as usize / 8 + 1..];
        let word = word & (ends ^ (ends - 1));
        let word = word & 0x007f_007f_007f_007f | (word & 0x7f00_7f00_7f00_7f00) >> 1;
        let word = word & 0x0000_3fff_0000_3fff | (word & 0x3fff_0000_3fff_0000) >> 2;
        Ok(word & 0x0fff_ffff | (word & 0x0fff_ffff_0000_0000) >> 4)
    }

    fn varint_by_bytes(&mut self) -> Result<u64> {
        let mut n = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            n |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(n);
            }
        }
        Err(damaged("a number is too long"))
    }

    /// See [`put_signed`].
    #[inline]
    pub fn signed(&mut self) -> Result<i64> {
        self.varint().map(|n| (n >> 1) as i64 ^ -((n & 1) as i64))
    }

    /// See [`put_bytes`].
    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let len = self.varint()?;
        self.take(usize::try_from(len).unwrap_or(usize::MAX))
    }

    /// Length-prefixed UTF-8.
    #[inline]
    pub fn str(&mut self) -> Result<&'a str> {
        std::str::from_utf8(self.bytes()?).map_err(|_| damaged("text is not UTF-8"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_width_have_the_bytes_of_the_plain_loop_and_come_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let edges = (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit]);
        let others: Vec<_> = (0..6400).map(|at| random.u64(..) >> (at % 64)).collect();
        for n in edges.chain(others).chain([u64::MAX]) {
            let (mut fast, mut plain) = (vec![7], vec![7]);
            put_varint(&mut fast, n);
            put_long_varint(&mut plain, n);
            assert_eq!(fast, plain, "{n}");
            for after in [&[][..], &[0xff; 9], &[0; 9]] {
                let bytes = [&fast[1..], after].concat();
                let mut input = Cursor::new(&bytes);
                assert_eq!((input.varint().unwrap(), input.rest()), (n, after));
            }
            assert!(Cursor::new(&fast[1..fast.len() - 1]).varint().is_err());
        }
    }
}
