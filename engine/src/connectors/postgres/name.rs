//! The names of tables and columns, which reach SQL only in quotes.

use std::fmt;

use penstock_core::error::{Result, refused};

/// The server would cut a longer name short, and two names could become one.
const MAX_BYTES: usize = 63;

pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(super) fn quoted_list(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    names.into_iter().map(|name| quoted(name.as_ref())).collect::<Vec<_>>().join(", ")
}

/// Refuses a name that Postgres would not keep as it is.
pub(super) fn check(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_BYTES || name.contains('\0') {
        return Err(refused(format!(
            "{name:?} cannot be a name in Postgres, which takes 1 to {MAX_BYTES} bytes and no NUL"
        )));
    }
    Ok(())
}

/// A table's name, which is displayed as quoted SQL.
#[derive(Clone)]
pub(super) struct TableName {
    pub schema: Option<String>,
    pub table: String,
}

impl TableName {
    pub fn parse(text: &str) -> Result<Self> {
        let malformed = || {
            refused(format!(
                "`{text}` is not a table's name: write `table` or `schema.table`, with double \
                 quotes around a part that holds a dot, and each quote within it doubled"
            ))
        };
        let (first, rest) = split_part(text).ok_or_else(malformed)?;
        let name = match rest.strip_prefix('.').and_then(split_part) {
            None if rest.is_empty() => Self { schema: None, table: first },
            Some((table, "")) => Self { schema: Some(first), table },
            _ => return Err(malformed()),
        };
        name.schema.iter().chain([&name.table]).try_for_each(|part| check(part))?;
        Ok(name)
    }
}

/// The part that `text` starts with, and what follows it.
fn split_part(text: &str) -> Option<(String, &str)> {
    let Some(mut rest) = text.strip_prefix('"') else {
        let (part, rest) = text.split_at(text.find(['.', '"']).unwrap_or(text.len()));
        return Some((part.to_owned(), rest));
    };
    let mut part = String::new();
    loop {
        let (piece, after) = rest.split_once('"')?;
        part += piece;
        let Some(more) = after.strip_prefix('"') else { return Some((part, after)) };
        part.push('"');
        rest = more;
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{}.", quoted(schema)))?;
        f.write_str(&quoted(&self.table))
    }
}
