//! The mutator that the parsers' fuzz tests share.
//!
//! It damages valid samples, from a fixed seed, and has a test read each result. A case fails if it
//! panics, or takes time or memory out of proportion to its length, and its input is then printed.
//! A stack overflow or a hang ends the process, and leaves the input in the temporary folder, in a
//! file whose name starts with `penstock-fuzz`. `PENSTOCK_FUZZ_CASES` sets each test's number of cases.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{Seek, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use fastrand::Rng;
use penstock_core::error::catch_panic;

const DEFAULT_CASES: usize = 300;
/// A case may take this much memory, and `MEMORY_A_BYTE` more for each byte of its input.
const MEMORY: usize = 32 << 20;
const MEMORY_A_BYTE: usize = 1000;
/// The longest inputs take a few seconds in a debug build, and far more on a busy machine.
const SLOW: Duration = Duration::from_secs(60);
const HUNG: Duration = Duration::from_secs(120);

const NUMBERS: &str = "0 -0 -1 00 +1 24 60 127 128 255 256 1000 9999 10000 32767 -32768 65536 \
    2147483647 -2147483648 4294967295 4294967296 9007199254740993 9223372036854775807 \
    -9223372036854775808 18446744073709551615 18446744073709551616 \
    170141183460469231731687303715884105727 -170141183460469231731687303715884105728 \
    340282366920938463463374607431768211456 0.1234567890123456789012345678901 \
    1e38 1e127 1e-128 1e309 1e32767 1e-32768 NaN -Infinity";
/// Lengths and counts, of a fixed width and as varints.
const LENGTHS: [&[u8]; 9] = [
    b"\0\0\0\0",
    b"\xff\xff",
    b"\xff\xff\xff\xff",
    b"\x7f\xff\xff\xff\xff\xff\xff\xff",
    b"\x80\0\0\0\0\0\0\0",
    b"\xfe\xff\x07",
    b"\xfe\xff\xff\x1f",
    b"\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
];
/// What has a meaning in some format, and letters that are long, or change length with their case.
const CHARACTERS: &str = "\0\t\n\r \"'\\,;:.-+=/%&<>[]{}éßİ٣\u{a0}\u{2212}\u{2028}\u{feff}😀";

/// Has `read` read damaged `samples`. It says whether its input was accepted, as each sample must be.
pub(crate) fn fuzz(samples: &[impl AsRef<[u8]>], mut read: impl FnMut(&[u8]) -> bool) {
    fuzz_with_memory(MEMORY, &Vec::from_iter(samples.iter().map(AsRef::as_ref)), &mut read);
}

/// The same, for a parser of text.
pub(crate) fn fuzz_text(samples: &[&str], mut read: impl FnMut(&str) -> bool) {
    fuzz(samples, |bytes| read(&String::from_utf8_lossy(bytes)));
}

/// The same, for a parser whose own limit on memory is higher.
pub(crate) fn fuzz_with_memory(
    memory: usize,
    samples: &[&[u8]],
    read: &mut dyn FnMut(&[u8]) -> bool,
) {
    let cases = std::env::var("PENSTOCK_FUZZ_CASES").map_or(DEFAULT_CASES, |n| n.parse().unwrap());
    let mut file = tempfile::NamedTempFile::with_prefix("penstock-fuzz").unwrap();
    let (path, done) = (file.path().to_owned(), &AtomicUsize::new(0));
    let (mut rng, mut accepted, mut refused) = (Rng::with_seed(1), 0, 0);
    // The shortest input for each way to fail, which is known by the first letters of its message.
    let mut failures = BTreeMap::<String, (Vec<u8>, String)>::new();
    std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            let mut before = 0;
            while ended.recv_timeout(HUNG) == Err(RecvTimeoutError::Timeout) {
                let now = done.load(Ordering::Relaxed);
                if std::mem::replace(&mut before, now) == now {
                    let _ = writeln!(std::io::stderr(), "the input in {} hangs", path.display());
                    std::process::abort();
                }
            }
        });
        for case in 0..samples.len() + cases {
            let input =
                samples.get(case).map_or_else(|| damaged(samples, &mut rng), |it| it.to_vec());
            file.rewind().and_then(|()| file.write_all(&input)).unwrap();
            file.as_file().set_len(input.len() as u64).unwrap();
            let outcome = catch_panic(|| {
                let is_accepted = within_limits(memory, &input, read);
                assert!(is_accepted || case >= samples.len(), "sample {case} is refused");
                Ok(is_accepted)
            });
            match outcome.map_err(|error| error.to_string()) {
                Ok(true) => accepted += usize::from(!samples.contains(&&input[..])),
                Ok(false) => refused += 1,
                Err(why) => {
                    let kind = why.chars().filter(|c| c.is_alphabetic()).take(24).collect();
                    if failures
                        .get::<String>(&kind)
                        .is_none_or(|(other, _)| input.len() < other.len())
                    {
                        failures.insert(kind, (input, why));
                    }
                }
            }
            done.fetch_add(1, Ordering::Relaxed);
        }
    });
    let shown =
        |(input, why): &(Vec<u8>, String)| format!("\n{why}\non b\"{}\"", input.escape_ascii());
    assert!(failures.is_empty(), "{}", String::from_iter(failures.values().map(shown)));
    assert!(accepted > 0 && refused > 0, "{accepted} were accepted, and {refused} were refused");
    println!("{accepted} were accepted, and {refused} were refused");
}

fn within_limits(memory: usize, input: &[u8], read: &mut dyn FnMut(&[u8]) -> bool) -> bool {
    HELD.set(Held { now: 0, most: 0 });
    let started = Instant::now();
    let is_accepted = read(input);
    let (time, most) = (started.elapsed(), HELD.get().most);
    assert!(most <= memory + MEMORY_A_BYTE * input.len(), "it took {most} bytes of memory");
    assert!(time < SLOW, "it was slow, and took {time:?}");
    is_accepted
}

/// One of the samples, after one change or a few.
fn damaged(samples: &[&[u8]], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = rng.choice(samples).unwrap().to_vec();
    loop {
        let (range, new) = change(&bytes, rng.choice(samples).unwrap(), rng);
        bytes = [&bytes[..range.start], &new, &bytes[range.end..]].concat();
        if rng.bool() {
            return bytes;
        }
    }
}

/// A part of `bytes`, and what to put in its place.
fn change(bytes: &[u8], other: &[u8], rng: &mut Rng) -> (Range<usize>, Vec<u8>) {
    let (part, other_part) = (any_part(bytes, rng), any_part(other, rng));
    let (at, is_word) = (part.start, u8::is_ascii_alphanumeric);
    let next = |len: usize| at..bytes.len().min(at + len);
    // What repeats add is mostly short, and now and then longer than any 16-bit count.
    let added: usize = 1 << rng.u32(1..=17).min(rng.u32(1..=19));
    match rng.u8(..14) {
        0 => (next(1), bytes[next(1)].iter().map(|byte| byte ^ (1 << rng.u8(..8))).collect()),
        1 => (next(rng.usize(..2)), vec![rng.u8(..)]),
        2 => (part, Vec::new()),
        3 => (at..bytes.len(), Vec::new()),
        4 => (if rng.bool() { part } else { at..at }, other[other_part].to_vec()),
        5 => (
            run_from(bytes, at, is_word),
            other[run_from(other, other_part.start, is_word)].to_vec(),
        ),
        6 => (at..at, other[run_from(other, other_part.start, is_word)].to_vec()),
        7 | 8 => {
            let number = rng.choice(Vec::from_iter(NUMBERS.split(' '))).unwrap();
            (run_from(bytes, at, u8::is_ascii_digit), number.into())
        }
        9 => {
            let length = rng.choice(LENGTHS).unwrap();
            (next(if rng.bool() { 1 } else { length.len() }), length.to_vec())
        }
        10 | 11 => {
            let character = rng.choice(Vec::from_iter(CHARACTERS.chars())).unwrap();
            (next(rng.usize(..2)), character.to_string().into())
        }
        12 => (at..at, bytes[part.clone()].repeat(added.div_ceil(part.len().max(1)))),
        _ => {
            // Repeats what lies around an inner pair of brackets, which keeps them balanced.
            let Some(outer) = brackets_in(bytes, at..bytes.len()) else {
                return (part, Vec::new());
            };
            let inside = outer.start + 1..outer.end - 1;
            let inner = brackets_in(bytes, rng.usize(inside.start..=inside.end)..inside.end);
            let inner = inner.unwrap_or(inside);
            let (open, close) = (&bytes[outer.start..inner.start], &bytes[inner.end..outer.end]);
            let depth = 1 + added.div_ceil(open.len() + close.len());
            (outer, [&open.repeat(depth), &bytes[inner], &close.repeat(depth)].concat())
        }
    }
}

fn any_part(bytes: &[u8], rng: &mut Rng) -> Range<usize> {
    let (start, longest) = (rng.usize(..=bytes.len()), 1_usize << rng.u32(..7));
    start..bytes.len().min(start + rng.usize(1..=longest))
}

/// The whole run of such bytes that `at` is in, or else the next one.
fn run_from(bytes: &[u8], at: usize, is_in: fn(&u8) -> bool) -> Range<usize> {
    let at = at + bytes[at..].iter().position(is_in).unwrap_or(0);
    let before = bytes[..at].iter().rev().take_while(|byte| is_in(byte)).count();
    at - before..at + bytes[at..].iter().take_while(|byte| is_in(byte)).count()
}

/// The first opening bracket in `range`, up to and with the one that closes it.
fn brackets_in(bytes: &[u8], range: Range<usize>) -> Option<Range<usize>> {
    let (start, mut depth) = (range.clone().find(|at| b"[{".contains(&bytes[*at]))?, 0);
    let end = (start..range.end).find(|at| {
        depth += i32::from(b"[{".contains(&bytes[*at])) - i32::from(b"]}".contains(&bytes[*at]));
        depth == 0
    })?;
    Some(start..end + 1)
}

/// The memory that a thread has taken since its case began.
#[derive(Clone, Copy)]
struct Held {
    now: usize,
    most: usize,
}

thread_local!(static HELD: Cell<Held> = const { Cell::new(Held { now: 0, most: 0 }) });

fn count(freed: usize, taken: usize) {
    let Held { now, most } = HELD.get();
    let now = now.saturating_sub(freed).saturating_add(taken);
    HELD.set(Held { now, most: most.max(now) });
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: each call goes to the system's allocator unchanged, and counting allocates nothing.
#[expect(unsafe_code, reason = "only an allocator sees how much memory a parser asks for")]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(layout.size(), size);
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(layout.size(), 0);
        unsafe { System.dealloc(block, layout) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "bytes of memory\non b\""]
    fn memory_for_a_claimed_length_fails_with_the_input() {
        fuzz(&[[0, 0, 0, 1]], |bytes| {
            let claimed = usize::from(*bytes.first().unwrap_or(&0)) << 19;
            std::hint::black_box(Vec::<u8>::with_capacity(claimed)).capacity() == 0
        });
    }

    #[test]
    #[should_panic = "0 were refused"]
    fn a_test_that_refuses_nothing_fails() {
        fuzz(&["a"], |_| true);
    }
}
