//! The one way to write each value of the common types that have several, so that a key follows `Eq`.
//!
//! The encoder puts maps and sets in order. Text is respelled as it is read back, since only a
//! visitor shows a type that lies inside a transparent wrapper.

use std::any::type_name;
use std::path::{Path, PathBuf};

use crate::time::WrittenTime;

/// Whether [`respelled`] could change this text, for any type.
pub(super) fn may_be_respelled(text: &str) -> bool {
    text.contains(['.', '/', ':'])
}

/// The spelling that all values of `T` share which equal the one that `text` stands for.
#[inline(always)]
pub(super) fn respelled<T>() -> Option<fn(&str) -> Option<String>> {
    let name = type_name::<T>();
    if name.ends_with("::Decimal") || name.ends_with("::BigDecimal") {
        Some(without_trailing_zeros)
    } else if name.starts_with("chrono::") && name.ends_with("::FixedOffset>") {
        Some(in_utc)
    } else if name.starts_with("jiff::") && name.ends_with("::ZonedDateTime") {
        Some(|text| Some(in_utc(text)? + "[UTC]"))
    } else if name == type_name::<PathBuf>() {
        Some(|text| PathBuf::from_iter(Path::new(text)).into_os_string().into_string().ok())
    } else {
        None
    }
}

fn without_trailing_zeros(text: &str) -> Option<String> {
    let (whole, fraction) = text.split_once('.').filter(|_| !text.contains(['e', 'E']))?;
    Some(match fraction.trim_end_matches('0') {
        "" if whole == "-0" => "0".to_owned(),
        "" => whole.to_owned(),
        fraction => format!("{whole}.{fraction}"),
    })
}

fn in_utc(text: &str) -> Option<String> {
    Some(WrittenTime::utc(WrittenTime::parse(text)?.nanos())?.to_string())
}

/// Sorts the parts of `bytes` that begin at `starts`, of which the last reaches to the end.
#[inline]
pub(super) fn sort_parts(bytes: &mut Vec<u8>, starts: &[usize]) {
    let Some(&first) = starts.first() else { return };
    let all = bytes.split_off(first);
    let ends = starts[1..].iter().map(|end| end - first).chain([all.len()]);
    let mut parts: Vec<_> =
        starts.iter().zip(ends).map(|(at, end)| &all[at - first..end]).collect();
    parts.sort_unstable();
    parts.into_iter().for_each(|part| bytes.extend_from_slice(part));
}
