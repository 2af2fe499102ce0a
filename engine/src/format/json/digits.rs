//! Writes whole numbers eight digits at a time. Each group is stored as one word, where a formatter's
//! buffer would be copied by a call of `memcpy`.

const GROUP: u64 = 100_000_000;

/// The eight digits of a number under [`GROUP`], each as a byte from 0 to 9, the first the lowest.
#[inline(always)]
fn digits_of(n: u64) -> u64 {
    // Each step splits every part in two at once. Multiplying and shifting divides by 100, and then by 10.
    let fours = (n / 10_000) | ((n % 10_000) << 32);
    let hundreds = ((fours * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let twos = hundreds | ((fours - 100 * hundreds) << 16);
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | ((twos - 10 * tens) << 8)
}

/// Appends the last `count` of eight digits.
#[inline(always)]
fn put_last(out: &mut Vec<u8>, digits: u64, count: u32) {
    let (text, end) = (digits | u64::from_le_bytes([b'0'; 8]), out.len() + count as usize);
    out.extend_from_slice(&(text >> (64 - 8 * count)).to_le_bytes());
    out.truncate(end);
}

#[inline(always)]
fn put_first_group(out: &mut Vec<u8>, n: u64) {
    let digits = digits_of(n);
    put_last(out, digits, 8 - (digits.trailing_zeros() / 8).min(7));
}

pub(super) fn put_unsigned(out: &mut Vec<u8>, n: u64) {
    match n / GROUP {
        0 => return put_first_group(out, n),
        high @ ..GROUP => put_first_group(out, high),
        high => put_unsigned(out, high),
    }
    put_last(out, digits_of(n % GROUP), 8);
}

#[inline(always)]
pub(super) fn put_signed(out: &mut Vec<u8>, n: i64) {
    if n < 0 {
        out.push(b'-');
    }
    put_unsigned(out, n.unsigned_abs());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_of_number_is_written_as_it_displays() {
        let mut random = fastrand::Rng::with_seed(1);
        let edges = (0..20).flat_map(|power| [10_u64.pow(power) - 1, 10_u64.pow(power)]);
        let others = Vec::from_iter((0..64_000).map(|at| random.u64(..) >> (at % 64)));
        for n in (0..20_000).chain(edges).chain(others).chain([1 << 63, u64::MAX]) {
            let mut out = Vec::new();
            put_unsigned(&mut out, n);
            put_signed(&mut out, n as i64);
            assert_eq!(String::from_utf8(out).unwrap(), format!("{n}{}", n as i64));
        }
    }
}
