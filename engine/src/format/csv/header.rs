//! Works out a file's delimiter, where its header is, and which column is which field.

use std::collections::HashSet;
use std::path::Path;

use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::{Field, Schema};
use serde::de::{Deserializer, IgnoredAny};

use super::cell::Cell;
use super::options::{CsvFiles, Dialect};
use super::search::{Candidate, Candidates, Position, Search};
use super::tokenizer::{Tokenizer, is_blank};
use crate::format::folders::FolderValue;
use crate::format::input::{BOM, InputFile};
use crate::format::layout::HeaderOnly;
use crate::format::messages::{NOT_UTF8, shown};
use crate::format::names::{Columns, loosely};
use crate::format::scalar::Scalar;
use crate::format::spelling::Spelling;

const DELIMITERS: [u8; 4] = *b",;\t|";

/// What the top of a file says of the rest.
pub(super) struct Header {
    pub dialect: Dialect,
    /// The file's columns, under the record's names where it has them.
    pub columns: Vec<Field>,
    /// The fields that have no column, and take their values from the file's folders.
    pub folders: Vec<FolderValue>,
    /// The header as it is written. It is empty if the file has none.
    pub text: Vec<u8>,
    /// Its cells.
    names: Vec<String>,
    /// Where the rows start.
    pub rows: Position,
}

fn has_content(row: &[u8]) -> bool {
    row.iter()
        .any(|byte| !byte.is_ascii_whitespace() && !DELIMITERS.contains(byte) && *byte != b'"')
}

/// The delimiter that a line such as `sep=;` names for Excel.
fn announced(text: &[u8]) -> Option<u8> {
    let (key, rest) = text.split_at_checked(4)?;
    let delimiter =
        *rest.first().filter(|c| c.is_ascii_punctuation() && **c != b'"' || **c == b'\t')?;
    (key.eq_ignore_ascii_case(b"sep=") && is_blank(rest, delimiter)).then_some(delimiter)
}

impl Header {
    pub fn detect(options: &CsvFiles, file: &dyn InputFile, schema: &Schema) -> Result<Self> {
        let (stated, mut skip) =
            (options.delimiter.map(|c| c as u8), options.skip_lines.unwrap_or(0));
        let delimiter = stated.unwrap_or(b',');
        let mut top = Candidates::open(file, options.dialect(delimiter), skip)?;
        let mut header = Self {
            dialect: options.dialect(delimiter),
            columns: schema.columns(),
            folders: FolderValue::all(file.path(), schema, &options.spelling),
            text: Vec::new(),
            names: Vec::new(),
            rows: top.position(),
        };
        let Some(first) = top.next()? else { return Ok(header) };
        let sep = announced(&first.text);
        if sep.is_some() {
            (header.rows, skip) = (first.next, first.line);
        }
        let delimiters = stated.or(sep).map_or(DELIMITERS.to_vec(), |only| vec![only]);
        let first = sep.is_none().then_some(first);
        let dialects: Vec<_> = delimiters.iter().map(|it| options.dialect(*it)).collect();
        let search =
            Search { schema, has_header: options.has_header(), folders: header.folders.len() };
        let best = search.best(file, first, &dialects, skip)?;
        header.dialect.delimiter = best.as_ref().map_or(delimiters[0], |best| best.delimiter);
        let Some(best) = best else { return Ok(header) };
        let refuse = |why: String| at_line(file.path(), best.line, &why);
        let is_in_folder = |it: &Field| header.folders.iter().any(|folder| folder.field == *it);
        if options.has_header() {
            let needs_none = !header.folders.is_empty() && header.columns.iter().all(is_in_folder);
            header.columns = columns(&best, schema, needs_none).map_err(refuse)?;
        } else if best.cells().len() < header.columns.len() {
            header.columns.retain(|column| !is_in_folder(column));
        }
        header.folders.retain(|folder| !header.columns.contains(&folder.field));
        if !options.has_header() {
            return Ok(header);
        }
        // Where there are no names to look for, only the types can tell a header from a row.
        if options.header.is_none()
            && !matches!(schema, Schema::Struct(_))
            && header.looks_like_data(best.cells(), &options.spelling)
        {
            let why = "this looks like a row of data, and not like a header: set the option `header` \
                       to false, or to true if it is one";
            return Err(refuse(why.to_owned()));
        }
        // Whatever is above the header is dropped as a title, so it must not be data.
        if best.line > skip + 1 {
            let mut above = Candidates::open(file, header.dialect, skip)?;
            // That of an earlier header, as in a file that has gained a column.
            let mut earlier_width = None;
            while let Some(row) = above.next()?.filter(|row| row.line < best.line) {
                if earlier_width == Some(row.cells().len())
                    || header.looks_like_data(row.cells(), &options.spelling)
                {
                    let why = format!(
                        "this looks like a row of data, but the header is below it, on line {}: if it \
                         is not data, set the option `skip_lines` to {}",
                        best.line,
                        best.line - 1
                    );
                    return Err(at_line(file.path(), row.line, &why));
                }
                earlier_width = would_do_as_header(&row, schema).then(|| row.cells().len());
            }
        }
        Ok(Self { names: best.cells().to_vec(), text: best.text, rows: best.next, ..header })
    }

    /// Whether the record that was last split is this header again, as in files joined by `cat`,
    /// even if it would do as a row.
    ///
    /// A row of text may well be a single column's name, or the names in another case. And all in
    /// quotes is how the sink writes a row that equals its header. Those are data, unless a
    /// byte-order mark shows that another file starts there.
    #[inline]
    pub fn is_repeated(&self, text: &[u8], record: &Tokenizer) -> bool {
        let is_requoted = || {
            record.cells(text).eq(self.names.iter().map(String::as_bytes))
                && (0..record.len()).any(|at| !record.cell(text, at).1)
        };
        match text.strip_prefix(BOM) {
            Some(unmarked) => unmarked == self.text || self.is_like(text, record),
            None => self.names.len() > 1 && (text == self.text || is_requoted()),
        }
    }

    /// Whether that record has this header's names, in any spelling. If it is no row, it is a header.
    #[cold]
    pub fn is_like(&self, text: &[u8], record: &Tokenizer) -> bool {
        let cells = record.cells(text).map(|cell| loosely(&String::from_utf8_lossy(cell)));
        // Without their punctuation, different numbers are alike.
        self.names.iter().any(|name| name.contains(char::is_alphabetic))
            && cells.eq(self.names.iter().map(|name| loosely(name)))
    }

    /// What kind of header it is, unless a row with anything in it follows.
    pub fn if_alone(&self, file: &dyn InputFile, schema: &Schema) -> Result<Option<HeaderOnly>> {
        let mut below = Candidates::open(file, self.dialect, self.rows.line - 1)?;
        while let Some(row) = below.next()? {
            if has_content(&row.text) && row.text != self.text {
                return Ok(None);
            }
        }
        Ok(Some(match schema {
            _ if !has_content(&self.text) => HeaderOnly::Blank,
            Schema::Struct(fields) if self.is_cut(fields) => HeaderOnly::Cut,
            _ => HeaderOnly::Whole,
        }))
    }

    /// Whether a column or a folder gives `field` its values.
    pub fn has(&self, field: &Field) -> bool {
        self.columns.contains(field) || self.folders.iter().any(|folder| folder.field == *field)
    }

    /// Whether the first row ends in one more delimiter than its columns need.
    pub fn has_trailing_delimiter(&self, file: &dyn InputFile) -> Result<bool> {
        let first = Candidates::open(file, self.dialect, self.rows.line - 1)?.next()?;
        let is_one_more = |row: Candidate| {
            row.cells().len() == self.columns.len() + 1 && row.text.ends_with(&[row.delimiter])
        };
        Ok(first.is_some_and(is_one_more))
    }

    /// Whether it lacks a field that is no `Option`, or stops inside the name of any field.
    fn is_cut(&self, fields: &[Field]) -> bool {
        let last = self.columns.last().filter(|column| !fields.contains(column));
        let last = last.map(|column| loosely(&column.name));
        fields.iter().filter(|field| !self.has(field)).any(|field| {
            !matches!(field.schema, Schema::Optional(_))
                || last.as_ref().is_some_and(|last| loosely(&field.name).starts_with(last))
        })
    }

    /// Whether a row has a number or a time in each column of such, and so is no title.
    fn looks_like_data(&self, row: &[String], spelling: &Spelling) -> bool {
        let cells = self.columns.iter().zip(row).map(|(Field { schema, .. }, text)| Scalar {
            bytes: text.as_bytes(),
            quoted: false,
            schema: schema.present(),
            spelling,
        });
        let typed: Vec<_> =
            cells.filter(|cell| !cell.is_text() && !cell.bytes.is_empty()).collect();
        let fits = |cell: &Scalar<'_>| Cell(*cell).deserialize_any(IgnoredAny).is_ok();
        row.len() == self.columns.len() && !typed.is_empty() && typed.iter().all(fits)
    }
}

/// Whether a row names all the fields that are no `Option`.
fn would_do_as_header(row: &Candidate, schema: &Schema) -> bool {
    let (Schema::Struct(fields), Ok(columns)) = (schema, columns(row, schema, false)) else {
        return false;
    };
    fields
        .iter()
        .all(|field| matches!(field.schema, Schema::Optional(_)) || columns.contains(field))
}

fn at_line(path: &Path, line: u64, why: &str) -> Error {
    Error::new(ErrorKind::Data, format!("{}, line {line}: {why}", path.display()))
}

/// The columns that a header names, each with its field's name and type if it has a field.
/// It must name some field, unless the record `needs_none`.
fn columns(header: &Candidate, schema: &Schema, needs_none: bool) -> Result<Vec<Field>, String> {
    let names = header.cells.as_ref()?;
    if std::str::from_utf8(&header.text).is_err() {
        return Err(format!("the header {NOT_UTF8}"));
    }
    let twice = |name: &str| format!("the header has more than one column for `{name}`");
    let mut columns: Vec<_> = names.iter().map(|name| Field::new(name, Schema::Any)).collect();
    let fields = match schema {
        Schema::Struct(fields) => fields,
        Schema::Any => {
            let mut seen = HashSet::new();
            let repeated = names.iter().find(|name| !name.is_empty() && !seen.insert(*name));
            return repeated.map_or(Ok(columns), |name| Err(twice(name)));
        }
        _ => return Ok(schema.columns()),
    };
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let (places, mut found) = (Columns::new(&names, fields), needs_none);
    for field in fields {
        if let Some(at) = places.find(&field.name).map_err(|_| twice(&field.name))? {
            (columns[at], found) = (field.clone(), true);
        }
    }
    if !found && !fields.is_empty() {
        let wanted: Vec<_> = fields.iter().map(|field| &*field.name).collect();
        return Err(format!(
            "the header has none of the columns {}, but reads {}: see the options `delimiter`, \
             `header`, `skip_lines` and `encoding`",
            wanted.join(", "),
            shown(&header.text)
        ));
    }
    Ok(columns)
}
