//! The values in the names of partition folders, such as `origin=EWR`, which files may leave out.

use std::path::Path;

use penstock_core::record::{Field, Schema};

use super::names::Columns;
use super::scalar::Scalar;
use super::spelling::Spelling;

/// A field, and the value that a folder gives it.
#[derive(Clone)]
pub(super) struct FolderValue {
    pub field: Field,
    pub text: Option<String>,
    spelling: Spelling,
}

impl FolderValue {
    /// Those that the folders above `file` have for the fields of a record. They are read as
    /// its cells are, by `spelling`, but are missing only by the words that the user has listed.
    pub fn all(file: &Path, schema: &Schema, spelling: &Spelling) -> Vec<Self> {
        let values = values_in(file);
        let (Schema::Struct(fields), false) = (schema, values.is_empty()) else {
            return Vec::new();
        };
        let names: Vec<_> = values.iter().map(|(name, _)| name.as_str()).collect();
        let folders = Columns::new(&names, fields);
        let value = |field: &Field| {
            // Of two spellings of a name, the inner counts too.
            let at = folders
                .find(&field.name)
                .unwrap_or_else(|[_, inner]| names.iter().position(|it| *it == inner))?;
            let (text, mut spelling) = (values[at].1.clone(), spelling.clone());
            // Other programs name folders by ISO 8601, whatever format their cells have.
            let is_iso = |text: &str| Spelling::PLAIN.times.as_written(text).is_ok();
            let fits = |text: &str| spelling.times.as_written(text).is_ok();
            if text.as_deref().is_some_and(|text| is_iso(text) && !fits(text) && text.contains('-'))
            {
                spelling.times.format = None;
            }
            Some(Self { field: field.clone(), text, spelling })
        };
        fields.iter().filter_map(value).collect()
    }

    pub fn scalar(&self) -> Scalar<'_> {
        let plain = Scalar::plain(self.text.as_deref(), &self.field.schema);
        let quoted = plain.quoted && self.spelling.null_values.is_none();
        Scalar { quoted, spelling: &self.spelling, ..plain }
    }
}

/// The column and the value of each partition folder above `file`. The innermost of a name counts.
pub(super) fn values_in(file: &Path) -> Vec<(String, Option<String>)> {
    let mut values: Vec<(String, Option<String>)> = Vec::new();
    for folder in file.parent().into_iter().flatten() {
        let Some((name, value)) = folder.to_str().and_then(|folder| folder.split_once('=')) else {
            continue;
        };
        let name = unescaped(name);
        values.retain(|(outer, _)| *outer != name);
        values.push((name, (value != "__HIVE_DEFAULT_PARTITION__").then(|| unescaped(value))));
    }
    values
}

/// Text that is not an escape of UTF-8 was never escaped, and stays as it is.
fn unescaped(text: &str) -> String {
    let unescaped = percent_encoding::percent_decode_str(text).decode_utf8();
    unescaped.as_deref().unwrap_or(text).to_owned()
}
