//! The tokens of one line of JSON, read eight bytes at a time. No token reaches past the line's end.

use serde::de::IgnoredAny;

use super::{Attempt, Declined};

const ONES: u64 = u64::from_le_bytes([1; 8]);
const HIGH: u64 = ONES * 0x80;

/// Sets the high bit of the first byte of `word` that is less than `limit`, and perhaps of later ones.
#[inline(always)]
const fn bytes_below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * limit as u64) & !word & HIGH
}

/// The number that eight digits make, each a byte from 0 to 9, the first the lowest.
#[inline(always)]
fn eight_digits(digits: u64) -> u64 {
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let quads = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    quads.wrapping_mul(10_000 << 32 | 1) >> 32
}

pub(super) struct Scanner<'de> {
    text: &'de str,
    at: usize,
}

impl<'de> Scanner<'de> {
    #[inline(always)]
    pub fn new(text: &'de str) -> Self {
        Self { text, at: 0 }
    }

    #[inline(always)]
    fn byte(&self, at: usize) -> u8 {
        self.text.as_bytes().get(at).copied().unwrap_or(0)
    }

    /// Eight bytes from `at`, with zeros after the end.
    #[inline(always)]
    fn word(&self, at: usize) -> u64 {
        #[cold]
        fn padded(bytes: &[u8], at: usize) -> u64 {
            u64::from_le_bytes(std::array::from_fn(|n| bytes.get(at + n).copied().unwrap_or(0)))
        }
        let bytes = self.text.as_bytes();
        match bytes.get(at..at.wrapping_add(8)).and_then(|word| word.try_into().ok()) {
            Some(word) => u64::from_le_bytes(word),
            None => padded(bytes, at),
        }
    }

    /// The next byte that is not white space.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.byte(self.at) {
                byte if byte > b' ' => return byte,
                b' ' | b'\t' | b'\r' => self.at += 1,
                byte => return byte,
            }
        }
    }

    #[inline(always)]
    pub fn expect(&mut self, byte: u8) -> Attempt<()> {
        (self.peek() == byte).then(|| self.at += 1).ok_or(Declined)
    }

    #[inline(always)]
    pub fn end_of_line(&mut self) -> Attempt<usize> {
        self.expect(b'\n').map(|()| self.at)
    }

    /// Takes `before`, and then `name` as a key with its colon.
    #[inline(always)]
    pub fn key(&mut self, before: u8, name: &str) -> Attempt<()> {
        let len = name.len() + 4;
        match self.text.as_bytes().get(self.at..self.at.wrapping_add(len)) {
            Some([a, b'"', key @ .., b'"', b':']) if *a == before && key == name.as_bytes() => {
                self.at += len
            }
            _ => self.at = Self { ..*self }.spaced_key(before, name).ok_or(Declined)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn spaced_key(mut self, before: u8, name: &str) -> Option<usize> {
        self.expect(before).ok()?;
        self.plain_string().filter(|key| *key == name)?;
        self.expect(b':').ok().map(|()| self.at)
    }

    /// Takes `word` if it is next.
    #[inline(always)]
    pub fn literal(&mut self, word: &str) -> bool {
        let found = self.peek() == word.as_bytes()[0]
            && self.text.as_bytes()[self.at..].starts_with(word.as_bytes());
        self.at += if found { word.len() } else { 0 };
        found
    }

    /// Takes the next value if it is a string with no escapes.
    #[inline(always)]
    pub fn plain_string(&mut self) -> Option<&'de str> {
        if self.peek() != b'"' {
            return None;
        }
        let (start, mut end) = (self.at + 1, self.at + 1);
        loop {
            let word = self.word(end);
            // Flipping the second bit moves the quote next to the control characters.
            let special = bytes_below(word ^ (ONES * 2), b' ' + 1)
                | bytes_below(word ^ (ONES * b'\\' as u64), 1);
            if special != 0 {
                end += special.trailing_zeros() as usize / 8;
                break;
            }
            end += 8;
        }
        let text = self.text.get(start..end).filter(|_| self.byte(end) == b'"')?;
        self.at = end + 1;
        Some(text)
    }

    /// The value of the digits in the word at `at`, and how many they are.
    #[inline(always)]
    fn digits(&self, at: usize) -> (u64, usize) {
        let values = self.word(at) ^ (ONES * b'0' as u64);
        let others = (values.wrapping_add(ONES * (0x80 - 10)) | values) & HIGH;
        let count = others.trailing_zeros() as usize / 8;
        (eight_digits(values.checked_shl(64 - 8 * count as u32).unwrap_or(0)), count)
    }

    /// Takes the next value if it is an integer of under 16 digits, other than `-0`.
    #[inline(always)]
    pub fn integer(&mut self) -> Option<i64> {
        const POWERS: [u64; 8] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000];
        let negative = self.peek() == b'-';
        let start = self.at + usize::from(negative);
        let (mut value, mut count) = self.digits(start);
        if count == 8 {
            let (low, more) = self.digits(start + 8);
            (value, count) = (value * POWERS.get(more)? + low, 8 + more);
        }
        let odd_zero = self.byte(start) == b'0' && (count > 1 || negative);
        if count == 0 || odd_zero || matches!(self.byte(start + count), b'.' | b'e' | b'E') {
            return None;
        }
        self.at = start + count;
        Some(if negative { -(value as i64) } else { value as i64 })
    }

    /// Takes the next value, of whatever sort, and gives its text.
    #[inline(always)]
    pub fn any_value(&mut self) -> Attempt<&'de str> {
        #[inline(never)]
        fn first_value(rest: &str) -> Option<&str> {
            let bytes = rest.as_bytes();
            if !matches!(bytes.first()?, b'"' | b'[' | b'{') {
                return rest.get(..bytes.iter().position(|byte| b",}\n".contains(byte))?);
            }
            let line = rest.get(..memchr::memchr(b'\n', bytes)?)?;
            let mut values = serde_json::Deserializer::from_str(line).into_iter::<IgnoredAny>();
            values.next()?.ok()?;
            // serde_json limits nesting, and would count one level less here than on the whole line.
            line.get(..values.byte_offset())
                .filter(|value| memchr::memchr2_iter(b'[', b'{', value.as_bytes()).count() < 120)
        }
        self.peek();
        let value = self.text.get(self.at..).and_then(first_value).ok_or(Declined)?;
        self.at += value.len();
        Ok(value)
    }
}
