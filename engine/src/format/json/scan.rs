//! The tokens of one line of JSON, read several bytes at a time. No token reaches past the line's end.

use std::ops::Range;

use serde::de::IgnoredAny;

use super::declined::{Attempt, Declined};
use super::value::{Token, Value};

const ONES: u64 = u64::from_le_bytes([1; 8]);
const HIGH: u64 = ONES * 0x80;

/// Sets the high bit of the first byte of `word` that is less than `limit`, and perhaps of later ones.
#[inline(always)]
const fn bytes_below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * limit as u64) & !word & HIGH
}

/// A bit for each byte that is a quote, a backslash or a control character.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[inline(always)]
fn specials(block: &[u8; 16]) -> i32 {
    use safe_arch::{cmp_eq_mask_i8_m128i as equal, min_u8_m128i as least, move_mask_i8_m128i};
    let all = |byte: u8| safe_arch::set_splat_i8_m128i(byte as i8);
    let bytes = safe_arch::load_unaligned_m128i(block);
    let flipped = bytes ^ all(2);
    move_mask_i8_m128i(equal(least(flipped, all(b' ')), flipped) | equal(bytes, all(b'\\')))
}

/// Sets the high bit of the first byte of `word` that is a quote, a backslash or a control character.
#[inline(always)]
const fn specials_in(word: u64) -> u64 {
    // Flipping the second bit moves the quote next to the control characters.
    bytes_below(word ^ (ONES * 2), b' ' + 1) | bytes_below(word ^ (ONES * b'\\' as u64), 1)
}

/// Whether text has none of those bytes. Its last block may overlap the one before.
#[inline(always)]
pub(super) fn is_plain_text(text: &[u8]) -> bool {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    if let Some(last) = text.last_chunk() {
        return text.as_chunks().0.iter().fold(specials(last), |all, it| all | specials(it)) == 0;
    }
    let is_plain = |word: &[u8; 8]| specials_in(u64::from_le_bytes(*word)) == 0;
    match text.last_chunk() {
        Some(last) => is_plain(last) && text.as_chunks().0.iter().all(is_plain),
        None => text.iter().all(|byte| !matches!(byte, ..b' ' | b'"' | b'\\')),
    }
}

/// The number that eight digits make, each a byte from 0 to 9, the first the lowest.
#[inline(always)]
fn eight_digits(digits: u64) -> u64 {
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let quads = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    quads.wrapping_mul(10_000 << 32 | 1) >> 32
}

#[derive(Clone)]
pub(super) struct Scanner<'de> {
    /// The row, and perhaps the lines after it.
    text: &'de str,
    /// The offset of the next byte to read.
    at: usize,
}

impl<'de> Scanner<'de> {
    #[inline(always)]
    pub fn new(text: &'de str) -> Self {
        Self { text, at: 0 }
    }

    /// The byte at `at`, or after the end a zero, which no token holds.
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
        #[inline(never)]
        fn after_spaces(text: &[u8], at: usize) -> usize {
            at + text.iter().skip(at).take_while(|byte| b" \t\r".contains(byte)).count()
        }
        let byte = self.byte(self.at);
        if byte > b' ' || byte == b'\n' {
            return byte;
        }
        self.at = after_spaces(self.text.as_bytes(), self.at);
        self.byte(self.at)
    }

    #[inline(always)]
    pub fn expect(&mut self, byte: u8) -> Attempt<()> {
        (self.peek() == byte).then(|| self.at += 1).ok_or(Declined)
    }

    /// Takes the closing brace and the end of the line or of the text, and gives the length read.
    #[inline(always)]
    pub fn end_of_record(&mut self, is_line: bool) -> Attempt<usize> {
        self.expect(b'}')?;
        // Some writers end each message with a line break too.
        let has_break = self.expect(b'\n').is_ok();
        let is_end = if is_line { has_break } else { self.at == self.text.len() };
        is_end.then_some(self.at).ok_or(Declined)
    }

    /// Takes `before`, and then `name` as a key with its colon.
    #[inline(always)]
    pub fn key(&mut self, before: u8, name: &str) -> Attempt<()> {
        #[inline(always)]
        fn is_key(text: &[u8], before: u8, name: &str) -> bool {
            let (start, rest) = text.split_at(2);
            let (key, end) = rest.split_at(name.len());
            // With no branch between them, these are a few words to compare.
            (start == [before, b'"']) & (key == name.as_bytes()) & (end == b"\":")
        }
        let len = name.len() + 4;
        match self.text.as_bytes().get(self.at..self.at.wrapping_add(len)) {
            Some(text) if is_key(text, before, name) => self.at += len,
            _ => self.at = self.clone().spaced_key(before, name).ok_or(Declined)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn spaced_key(mut self, before: u8, name: &str) -> Option<usize> {
        self.expect(before).ok()?;
        self.plain_string().filter(|key| *key == name)?;
        self.expect(b':').ok().map(|()| self.at)
    }

    /// Where the first quote, backslash or control character from `at` on is.
    #[inline(always)]
    fn find_special(&self, at: usize) -> usize {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        if let Some(window) = self.text.as_bytes().get(at..at.wrapping_add(48))
            && let ([first, second, third], _) = window.as_chunks()
        {
            let found = specials(first);
            if found != 0 {
                return at + found.trailing_zeros() as usize;
            }
            return match specials(second) | specials(third) << 16 {
                0 => self.clone().find_far_special(at + 48),
                found => at + 16 + found.trailing_zeros() as usize,
            };
        }
        self.clone().find_far_special(at)
    }

    /// The same in a long string, or near the end of the text.
    #[inline(never)]
    fn find_far_special(self, mut at: usize) -> usize {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        while let Some(block) = self.text.as_bytes().get(at..).and_then(<[u8]>::first_chunk) {
            match specials(block) {
                0 => at += block.len(),
                found => return at + found.trailing_zeros() as usize,
            }
        }
        loop {
            let found = specials_in(self.word(at));
            if found != 0 {
                return at + found.trailing_zeros() as usize / 8;
            }
            at += 8;
        }
    }

    /// Takes the string that starts here if it has no escapes, and gives where its text is.
    #[inline(always)]
    fn plain_span(&mut self) -> Option<Range<usize>> {
        let (start, end) = (self.at + 1, self.find_special(self.at + 1));
        (self.byte(end) == b'"').then(|| self.at = end + 1).map(|()| start..end)
    }

    #[inline(always)]
    fn slice(&self, span: Range<usize>) -> Option<&'de str> {
        Some(self.text.split_at_checked(span.end)?.0.split_at_checked(span.start)?.1)
    }

    /// Takes the next value if it is a string with no escapes.
    #[inline(always)]
    pub fn plain_string(&mut self) -> Option<&'de str> {
        (self.peek() == b'"').then(|| self.plain_span())?.and_then(|span| self.slice(span))
    }

    /// The value of the digits in the word at `at`, and how many they are.
    #[inline(always)]
    fn digits(&self, at: usize) -> (u64, usize) {
        let values = self.word(at) ^ (ONES * b'0' as u64);
        let others = (values.wrapping_add(ONES * (0x80 - 10)) | values) & HIGH;
        let count = others.trailing_zeros() as usize / 8;
        (eight_digits(values.checked_shl(64 - 8 * count as u32).unwrap_or(0)), count)
    }

    /// Takes the next value if it is a whole number of under 16 digits, with no sign.
    #[inline(always)]
    fn integer(&mut self) -> Option<u64> {
        const POWERS: [u64; 8] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000];
        let (mut value, mut count) = self.digits(self.at);
        if count == 8 {
            let (low, more) = self.digits(self.at + 8);
            (value, count) = (value * POWERS.get(more)? + low, 8 + more);
        }
        let padded = self.byte(self.at) == b'0' && count > 1;
        if padded || !matches!(self.byte(self.at + count), b',' | b'}') {
            return None;
        }
        self.at += count;
        Some(value)
    }

    /// Takes the next value. Text that is `unused` is checked, and given as empty.
    #[inline(always)]
    pub fn value(&mut self, unused: bool) -> Attempt<Value<'de>> {
        let (first, start, bytes) = (self.peek(), self.at, self.text.as_bytes());
        let token = match first {
            b'0'..=b'9' => self.integer().map(Token::Integer),
            b'"' => match self.plain_span() {
                Some(_) if unused => Some(Token::Text("")),
                Some(span) => Some(Token::Text(self.slice(span).ok_or(Declined)?)),
                None => None,
            },
            _ => None,
        };
        if token.is_none() {
            self.at += bytes.get(start..).and_then(value_length).ok_or(Declined)?;
        }
        Ok(Value {
            token: token.unwrap_or(Token::Other),
            json: bytes.get(start..self.at).unwrap_or_default(),
        })
    }
}

/// The length of the value at the start of `rest`, if there is one.
#[inline(never)]
fn value_length(rest: &[u8]) -> Option<usize> {
    if !matches!(rest.first()?, b'"' | b'[' | b'{') {
        return rest.iter().position(|byte| b",} \t\r\n".contains(byte));
    }
    let line = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
    let mut values = serde_json::Deserializer::from_slice(line).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    // serde_json limits nesting, and would count one level less here than on the whole line.
    Some(values.byte_offset())
        .filter(|&len| len < 240 || memchr::memchr2_iter(b'[', b'{', &line[..len]).count() < 120)
}
