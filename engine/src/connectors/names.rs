//! How a column's or a key's name is matched with a field's.

/// A name without case, spaces and punctuation.
pub(super) fn loosely(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
