//! Damaged input for what reads the log and a copy.

use penstock_core::connector::edit::Cell;

use super::pgoutput::{self, Lsn, Message};
use super::tuple::Tuple;
use crate::fuzz::{fuzz, fuzz_text};

fn cells(tuple: &Tuple) -> Vec<Cell<'_>> {
    (0..tuple.len()).map(|at| tuple.cell(at, 0)).collect()
}

#[test]
fn fuzz_pgoutput() {
    let plugin: [&[u8]; 7] = [
        b"B\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0\x08\0\0\0\x07",
        b"C\0\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0\x0a\0\0\0\0\0\0\0\x08",
        b"R\0\0\0\x01public\0sales\0d\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff",
        b"I\0\0\0\x01N\0\x02t\0\0\0\x0212n",
        b"U\0\0\0\x01O\0\x02t\0\0\0\x011t\0\0\0\x01aN\0\x02t\0\0\0\x012u",
        b"D\0\0\0\x01K\0\x01t\0\0\0\x011",
        b"T\0\0\0\x02\0\0\0\0\x01\0\0\0\x02",
    ];
    let mut samples = plugin.map(|message| [&b"w"[..], &[0; 24], message].concat()).to_vec();
    samples.push([&b"k"[..], &[0; 17]].concat());
    fuzz(&samples, |bytes| {
        let (mut old, mut new) = (Tuple::default(), Tuple::default());
        let message = pgoutput::read(bytes, &mut old, &mut new);
        if let Ok(Message::Row(..)) = message {
            new.fill_from(&old);
            assert!(cells(&old).len() + cells(&new).len() < bytes.len());
        }
        message.is_ok()
    });
}

#[test]
fn fuzz_log_positions() {
    fuzz_text(&["0/0", "16/B374D848", "FFFFFFFF/FFFFFFFF"], |text| {
        let Ok(position) = text.parse::<Lsn>() else { return false };
        let halves = |text: &str| {
            Vec::from_iter(text.split('/').map(|half| u64::from_str_radix(half, 16).unwrap()))
        };
        assert_eq!(halves(&position.to_string()), halves(text));
        true
    });
}

#[test]
fn each_half_of_a_log_position_has_32_bits() {
    assert!(["100000000/0", "0/100000000"].iter().all(|text| text.parse::<Lsn>().is_err()));
}

/// Any line has values, so one counts as accepted if it has as many as the samples.
#[test]
fn fuzz_copied_lines() {
    let escaped = |cell: &Cell<'_>| match cell {
        Cell::Value(_, text) => Vec::from_iter(text.iter().flat_map(|byte| match byte {
            b'\t' => b"\\t".to_vec(),
            b'\n' => b"\\n".to_vec(),
            b'\\' => b"\\\\".to_vec(),
            plain => vec![*plain],
        })),
        _ => b"\\N".to_vec(),
    };
    let (mut tuple, mut again) = (Tuple::default(), Tuple::default());
    fuzz(&["1\t\\N\ta\\tb\\\\N\\r\\n\n", "\té\t\\b\\f\\v\n"], |line| {
        tuple.read_copied(line);
        again.read_copied(&Vec::from_iter(cells(&tuple).iter().map(escaped)).join(&b'\t'));
        assert_eq!(cells(&again), cells(&tuple));
        tuple.len() == 3
    });
}
