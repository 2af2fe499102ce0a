//! How a column's or a key's name is matched with a field's: exactly if it can be, and otherwise
//! without regard to case, spaces and punctuation.

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
}

/// A name without case, spaces and punctuation.
pub(crate) fn loosely(name: &str) -> String {
    letters(name).collect()
}

/// Whether two names are [`loosely`] equal. It does not allocate.
pub(super) fn are_alike(one: &str, other: &str) -> bool {
    fn ascii_letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase())
    }
    match one.is_ascii() && other.is_ascii() {
        true => ascii_letters(one).eq(ascii_letters(other)),
        false => letters(one).eq(letters(other)),
    }
}
