//! The wording that the errors of several formats share.

pub(super) const NOT_UTF8: &str = "is not UTF-8, or not valid in the file's encoding: \
     name that with the option `encoding`, such as `windows-1252`";

/// A value for a message: quoted, and cut short if it is long.
pub(super) fn shown(text: &[u8]) -> String {
    let start = String::from_utf8_lossy(&text[..text.len().min(200)]);
    format!("{start:?}{}", if text.len() > 200 { "..." } else { "" })
}

/// serde_json's message, for a text that is one row or one cell.
pub(crate) fn reworded(error: &serde_json::Error) -> String {
    let message = error.to_string().replace(" at line 1 column ", " at column ");
    message.replace("recursion limit exceeded", "values are nested more than 127 deep")
}
