//! What the names of files say: their order, and which may be one file. Parts are joined by `/`.

use std::cmp::Ordering;

/// The folder, with its closing slash, and the last part.
pub(super) fn split_name(name: &str) -> (&str, &str) {
    name.split_at(name.rfind('/').map_or(0, |slash| slash + 1))
}

/// A file's *twins*: the names that it has before or after it is compressed in place.
pub(super) fn twins(name: &str) -> impl Iterator<Item = String> {
    const ENDS: [&str; 3] = [".gz", ".zst", ".zstd"];
    let stem = ENDS.iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
    let ends = [""].into_iter().chain(ENDS);
    ends.map(move |end| format!("{stem}{end}")).filter(move |twin| twin != name)
}

/// What rotation puts after a stem.
const SEPARATORS: [char; 3] = ['.', '-', '_'];

/// The stems of which `name` may be a rotation.
pub(super) fn stems(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices(SEPARATORS).map(|(end, _)| &name[..end])
}

/// The part of a name that rotation leaves as it is: all but the extension.
pub(super) fn rotation_stem(name: &str) -> &str {
    let dot = name.rfind('.').filter(|dot| !name[*dot..].contains('/'));
    &name[..dot.unwrap_or(name.len())]
}

/// Whether `name` is one that rotation gives to `original`: `app.log.1` or `app-2013.log` for `app.log`.
pub(super) fn is_rotation_of(name: &str, original: &str) -> bool {
    let rest = name.strip_prefix(rotation_stem(original));
    name.len() > original.len() && rest.is_some_and(|rest| rest.starts_with(SEPARATORS))
}

/// Compares runs of digits by their value, and the rest by bytes.
pub(super) fn natural(a: &str, b: &str) -> Ordering {
    fn parts(name: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
        name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|part| {
            let digits = &part[part.iter().take_while(|byte| **byte == b'0').count()..];
            if part[0].is_ascii_digit() {
                (b'0', digits.len(), digits)
            } else {
                (part[0], 0, &[][..])
            }
        })
    }
    parts(a).cmp(parts(b)).then_with(|| a.cmp(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_in_names_sort_by_value() {
        let sorted =
            ["a-02.csv", "a-2.csv", "a-9.csv", "a-10-1.csv", "a-10.csv", "a-x.csv", "b-1.csv"];
        let mut names = sorted;
        names.reverse();
        names.sort_by(|a, b| natural(a, b));
        assert_eq!(names, sorted);
    }
}
