//! Makes an edit of each record of one topic.

use std::collections::HashMap;

use penstock_core::connector::edit::{Action, Cell, Edit, Encoded};
use penstock_core::record::Field;
use penstock_core::time::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::rows::{JSON, UNREADABLE};
use super::values::{Encoding, is_unchanged, plain};
use crate::format::codec::RowError;

type Row<'a> = HashMap<String, &'a RawValue>;

/// A key or a value that has its schema with it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WithSchema<'a> {
    #[serde(borrow)]
    schema: &'a RawValue,
    #[serde(borrow)]
    payload: &'a RawValue,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    op: String,
    #[serde(borrow)]
    before: Option<Row<'a>>,
    #[serde(borrow)]
    after: Option<Row<'a>>,
    source: Option<Source>,
}

#[derive(Deserialize)]
struct Source {
    /// When the database made the change.
    ts_ms: Option<i64>,
}

/// What is needed of one of Kafka Connect's schemas.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ConnectSchema {
    field: String,
    name: String,
    parameters: HashMap<String, String>,
    fields: Vec<ConnectSchema>,
    items: Option<Box<ConnectSchema>>,
}

impl ConnectSchema {
    fn field(&self, name: &str) -> Option<&Self> {
        self.fields.iter().find(|schema| schema.field == name)
    }

    fn encoding(&self) -> Encoding {
        let scale = self.parameters.get("scale").and_then(|scale| scale.parse().ok());
        self.items
            .as_ref()
            .map_or_else(|| Encoding::named(&self.name, scale), |items| items.encoding())
    }
}

/// The schema, if there is one, and the rest, unless that is null.
fn unwrapped(bytes: Option<&[u8]>) -> (Option<&str>, Option<&[u8]>) {
    let (schema, payload) = match bytes.and_then(|bytes| serde_json::from_slice(bytes).ok()) {
        Some(WithSchema { schema, payload }) => {
            (Some(schema.get()), Some(payload.get().as_bytes()))
        }
        None => (None, bytes),
    };
    (schema.filter(|schema| *schema != "null"), payload.filter(|payload| *payload != b"null"))
}

pub(crate) struct Envelopes {
    fields: Vec<Field>,
    /// What the user has said of each field's column, for records without a schema.
    stated: Vec<Encoding>,
    /// The last record's schema, and the encodings by that.
    schema: Option<String>,
    encodings: Vec<Encoding>,
    /// Each key starts with the topic.
    prefix: Vec<u8>,
    /// Whether the topic has one partition.
    is_ordered: bool,
}

impl Envelopes {
    pub fn new(fields: Vec<Field>, stated: Vec<Encoding>, topic: &str, is_ordered: bool) -> Self {
        let (encodings, prefix) = (stated.clone(), [topic.as_bytes(), b"\0"].concat());
        Self { fields, stated, schema: None, encodings, prefix, is_ordered }
    }

    /// The record's edit, if it has one.
    pub fn edit(
        &mut self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<Option<Edit>, RowError> {
        let ((_, key), (schema, value)) = (unwrapped(key), unwrapped(value));
        // Compaction may have left only the tombstone of a deletion.
        let Some(value) = value else {
            return Ok(key.map(|key| Edit::new(self.key(key), Action::Delete)));
        };
        let Envelope { op, before, after, source } =
            serde_json::from_slice(value).map_err(|error| {
                RowError::bad(format!(
                    "it is not Debezium's JSON envelope, with `op`, `before` and `after`: {error}"
                ))
            })?;
        self.use_schema(schema)?;
        let needed = |row: Option<Row<'_>>, name: &str| {
            let row = row.ok_or_else(|| {
                RowError::bad(format!("its `op` is `{op}`, and it has no `{name}`"))
            })?;
            let cells = self.cells(&row);
            match key.is_none() && has_unchanged(&cells) {
                true => Err(RowError::bad("it has no key, and leaves out a large value")),
                false => Ok(cells),
            }
        };
        let (key, action) = match (&*op, key) {
            ("m", _) => return Ok(None),
            ("t", _) if self.is_ordered => (self.key(b""), Action::Clear),
            ("t", _) => {
                return Err(RowError::bad(
                    "it is a `TRUNCATE`, and nothing says which records of the topic's other partitions \
                     came before it. Only a topic of one partition can have those",
                ));
            }
            ("c" | "r" | "u", Some(key)) => {
                let cells = needed(after, "after")?;
                let is_patch = has_unchanged(&cells);
                (self.key(key), if is_patch { Action::Patch(cells) } else { Action::Put(cells) })
            }
            ("d", Some(key)) => (self.key(key), Action::Delete),
            ("c" | "r", None) => {
                let cells = needed(after, "after")?;
                (self.key(&cells), Action::Add(cells))
            }
            ("u", None) => {
                let removed = self.key(&needed(before, "before")?);
                let row = needed(after, "after")?;
                (self.key(&row), Action::Replace { row, removed })
            }
            ("d", None) => (self.key(&needed(before, "before")?), Action::Remove),
            _ => {
                return Err(RowError::bad(format!(
                    "its `op` is `{op}`, which is none of Debezium's"
                )));
            }
        };
        let committed = source.and_then(|source| source.ts_ms).map(Timestamp::from_millis);
        Ok(Some(Edit { key, action, committed }))
    }

    fn key(&self, key: &[u8]) -> Encoded {
        [&self.prefix, key].concat()[..].into()
    }

    fn use_schema(&mut self, schema: Option<&str>) -> Result<(), RowError> {
        if self.schema.as_deref() == schema {
            return Ok(());
        }
        let parsed = schema.map(serde_json::from_str::<ConnectSchema>).transpose();
        let parsed =
            parsed.map_err(|error| RowError::bad(format!("its schema cannot be read: {error}")))?;
        let row = parsed.as_ref().and_then(|envelope| envelope.field("after"));
        let encoding = |(field, stated): (&Field, &Encoding)| {
            row.and_then(|row| row.field(&field.name)).map_or(*stated, ConnectSchema::encoding)
        };
        self.encodings = self.fields.iter().zip(&self.stated).map(encoding).collect();
        self.schema = schema.map(str::to_owned);
        Ok(())
    }

    /// A value that cannot be read is kept as such, since its row must still replace the one before it.
    fn cells(&self, row: &Row<'_>) -> Encoded {
        let mut cells = Vec::new();
        for (Field { name, schema, .. }, encoding) in self.fields.iter().zip(&self.encodings) {
            // In a row from before a column was added, a missing value equals a later null.
            let is_missing = |json: &&str| *json == "null" && schema.present() != schema;
            match row.get(name).map(|json| json.get()).filter(|json| !is_missing(json)) {
                None => Cell::Null.write(&mut cells),
                Some(json) if is_unchanged(json) => Cell::Unchanged.write(&mut cells),
                Some(json) => match plain(json, *encoding, schema) {
                    Ok(json) => Cell::Value(JSON, json.as_bytes()).write(&mut cells),
                    Err(why) => {
                        Cell::Value(UNREADABLE, format!("field `{name}`: {why}").as_bytes())
                            .write(&mut cells)
                    }
                },
            }
        }
        cells[..].into()
    }
}

fn has_unchanged(cells: &[u8]) -> bool {
    Cell::all(cells).any(|cell| cell == Cell::Unchanged)
}
