//! Chooses which way a row is read.

use penstock_core::codec::schema_if_record;
use penstock_core::error::Result;
use penstock_core::record::Schema;
use serde::de::DeserializeOwned;

use super::absent::AbsentKeys;
use super::keys::{KeyMatcher, NestedFields};
use super::lenient::{self, Rules};
use super::numbers::may_have_long_number;
use super::probe::{Probed, probed};
use super::read::FastPath;
use crate::format::codec::{Decoder, Frame, RowError};
use crate::format::context::FormatContext;
use crate::format::folders::FolderValue;
use crate::format::input::InputFile;
use crate::format::spelling::Spelling;

pub(super) struct JsonDecoder {
    rules: Rules,
    /// There is none unless rows are structs that it reads rightly.
    fast: Option<FastPath>,
    /// Whether serde_json reads a row rightly, if it reads it at all and `keys` finds nothing.
    trusts_serde_json: bool,
    /// Some value has no known type, and may be a decimal.
    may_hide_decimals: bool,
    /// Knows the names of the fields at any depth.
    keys: KeyMatcher,
    /// How many more rows to search before the fast path gets them. That path matches a row's own
    /// keys, but leaves nested values to serde_json, which ignores a respelled key.
    rows_to_search: u64,
    absent: Option<AbsentKeys>,
}

/// Whether the type would by itself take a value that it cannot hold, and round it.
fn would_round(schema: &Schema) -> bool {
    matches!(schema, Schema::Decimal | Schema::Date | Schema::LocalDateTime)
}

/// Whether such a type lies below the row's own fields.
fn nests_one_that_rounds(schema: &Schema) -> bool {
    let nests = |schema: &Schema| !would_round(schema.present()) && schema.contains(&would_round);
    schema.columns().iter().any(|field| nests(&field.schema))
}

impl JsonDecoder {
    pub fn new<T: DeserializeOwned>(
        spelling: &Spelling,
        cx: &FormatContext<'_>,
        file: Option<&dyn InputFile>,
    ) -> Result<Self> {
        let probed = probed::<T>();
        let schema = match cx.schema() {
            Schema::Any => schema_if_record::<T>().unwrap_or_else(|| probed.schema.clone()),
            schema => schema.clone(),
        };
        let is_untyped = typeid::of::<T>() == typeid::of::<penstock_core::row::Row>();
        Self::of(spelling, schema, &probed, is_untyped, cx, file)
    }

    fn of(
        spelling: &Spelling,
        schema: Schema,
        probed: &Probed,
        is_untyped: bool,
        cx: &FormatContext<'_>,
        file: Option<&dyn InputFile>,
    ) -> Result<Self> {
        spelling.check()?;
        let folders =
            file.map(|file| FolderValue::all(file.path(), &schema, spelling)).unwrap_or_default();
        // The probe sees a type that `#[record(with = String)]` hides.
        let views = [&schema, &probed.schema];
        let rounds = views.iter().any(|it| it.contains(&would_round));
        let may_hide_decimals = !is_untyped && schema.contains(&|it| *it == Schema::Any);
        let (keys, nested) = KeyMatcher::at_any_depth(&schema);
        let rows_to_search = match nested {
            _ if may_hide_decimals => u64::MAX,
            NestedFields::None => 0,
            // An ignored key is an error, unless serde has a default. The first rows tell.
            NestedFields::Required => 20,
            NestedFields::Optional => u64::MAX,
        };
        let is_plain = spelling.times.is_plain();
        let can_be_fast = is_plain
            && (!rounds || spelling.has_plain_numbers())
            && !views.into_iter().any(nests_one_that_rounds);
        let fast = FastPath::new(&schema, &cx.unused_text, &folders).filter(|_| can_be_fast);
        let needs_schema = is_untyped && schema != Schema::Any;
        let trusts_serde_json =
            is_plain && !rounds && !needs_schema && !probed.needs_no_key && folders.is_empty();
        let absent = absent_keys(&schema, probed, needs_schema, &folders, file);
        let rules = Rules { schema, spelling: spelling.clone(), folders, indexes: <_>::default() };
        Ok(Self { rules, fast, trusts_serde_json, may_hide_decimals, keys, rows_to_search, absent })
    }

    /// The fast path, unless it could misread the row. With `is_line`, that is the first line of `text`.
    #[inline(always)]
    fn fast_path_for(&mut self, text: &str, is_line: bool) -> Option<&mut FastPath> {
        if (self.rows_to_search > 0 || self.absent.is_some()) && self.search(text, is_line) {
            return None;
        }
        self.fast.as_mut()
    }

    /// Whether the row has what the fast path would misread.
    #[inline(never)]
    fn search(&mut self, text: &str, is_line: bool) -> bool {
        let row = if is_line { text.split('\n').next().unwrap_or(text) } else { text };
        self.absent.take_if(|absent| absent.see(row));
        if self.rows_to_search == 0 || self.fast.is_none() {
            return false;
        }
        let needs_care = self.needs_care(row.as_bytes());
        self.rows_to_search = if needs_care { u64::MAX } else { self.rows_to_search - 1 };
        needs_care
    }

    /// Whether serde_json could read this row and be wrong.
    fn needs_care(&mut self, row: &[u8]) -> bool {
        self.keys.has_respelled_key(row) || self.may_hide_decimals && may_have_long_number(row)
    }

    #[inline(never)]
    pub fn decode_slowly<T: DeserializeOwned>(&mut self, bytes: &[u8]) -> Result<T, RowError> {
        if self.trusts_serde_json
            && !self.needs_care(bytes)
            && let Ok(row) = serde_json::from_slice(bytes)
        {
            return Ok(row);
        }
        lenient::decode(bytes, &self.rules).map_err(RowError::bad)
    }
}

/// The check for misspelled keys, for a record at the start of a file or of some messages.
fn absent_keys(
    schema: &Schema,
    probed: &Probed,
    is_untyped: bool,
    folders: &[FolderValue],
    file: Option<&dyn InputFile>,
) -> Option<AbsentKeys> {
    let Schema::Struct(fields) = schema else { return None };
    let is_start = file.and_then(InputFile::range).is_none_or(|range| range.start == 0);
    let all = Vec::from_iter(fields.iter().map(|field| field.name.as_str()));
    let known = if is_untyped { &all } else { probed.names };
    let is_in_folder = |name: &&str| folders.iter().any(|folder| folder.field.name == *name);
    let wanted = all.iter().copied().filter(|name| !is_in_folder(name));
    (is_start && !known.is_empty())
        .then(|| AbsentKeys::new(file.map(|file| file.path().to_owned()), known, wanted))
}

impl<T: DeserializeOwned> Decoder<T> for JsonDecoder {
    fn decode(&mut self, frame: Frame<'_>) -> Result<T, RowError> {
        let mut row = None;
        if let Ok(text) = str::from_utf8(frame.bytes())
            && let Some(fast) = self.fast_path_for(text, false)
        {
            fast.decode::<T, false>(text, |decoded, _| row = Some(decoded));
        }
        row.map_or_else(|| self.decode_slowly(frame.bytes()), Ok)
    }

    #[inline]
    fn decode_first_line(&mut self, lines: &str, take: impl FnOnce(T, usize)) -> Option<usize> {
        self.fast_path_for(lines, true)?.decode::<T, true>(lines, take)
    }
}
