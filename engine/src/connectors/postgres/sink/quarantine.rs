//! The table that keeps the rows which the target has rejected.

use penstock_core::connector::{Epoch, SinkContext};
use tokio_postgres::types::Type;

use super::table;
use crate::connectors::postgres::connection::{Connection, Parameter};
use crate::connectors::postgres::failure::Attempt;
use crate::connectors::postgres::name::TableName;

/// `json`, because `jsonb` would reject a row for the same NUL character as the target did.
const COLUMNS: &str = "query_id text NOT NULL, sink text NOT NULL, batch_id bigint NOT NULL, \
     target text NOT NULL, error text NOT NULL, data json NOT NULL, \
     rejected_at timestamptz NOT NULL DEFAULT now()";

pub(super) struct Quarantine {
    pub table: TableName,
    /// The table that rejected them.
    target: String,
    /// The database can store every character.
    is_unicode: bool,
}

impl Quarantine {
    pub fn open(
        connection: &Connection,
        cx: &SinkContext,
        name: &TableName,
        target: &TableName,
    ) -> Attempt<Self> {
        let table = table::ensure(connection, name, COLUMNS)?;
        let is_unicode = connection.query("SELECT getdatabaseencoding() = 'UTF8'", &[])?[0].get(0);
        let quarantine = Self { table, target: target.to_string(), is_unicode };
        quarantine.insert(cx, 0, &[], |sql, values| connection.check(sql, values))?;
        Ok(quarantine)
    }

    /// Inserts rejected rows, each given as its cause and its JSON.
    pub fn keep(
        &self,
        connection: &Connection,
        cx: &SinkContext,
        epoch: Epoch,
        rows: &[(String, String)],
    ) -> Attempt<()> {
        self.insert(cx, epoch.batch_id, rows, |sql, values| {
            connection.execute(sql, values).map(drop)
        })
    }

    fn insert(
        &self,
        cx: &SinkContext,
        batch_id: u64,
        rows: &[(String, String)],
        run: impl FnOnce(&str, &[Parameter<'_>]) -> Attempt<()>,
    ) -> Attempt<()> {
        let sql = format!(
            "INSERT INTO {} (query_id, sink, batch_id, target, error, data) \
             SELECT $1, $2, $3, $4, error, data::json FROM unnest($5, $6) AS given (error, data)",
            self.table
        );
        let (errors, data): (Vec<_>, Vec<_>) =
            rows.iter().map(|(error, data)| (self.storable(error), self.storable(data))).unzip();
        let values: [Parameter<'_>; 6] = [
            (&cx.query_id, Type::TEXT),
            (&cx.name, Type::TEXT),
            (&batch_id.cast_signed(), Type::INT8),
            (&self.target, Type::TEXT),
            (&errors, Type::TEXT_ARRAY),
            (&data, Type::TEXT_ARRAY),
        ];
        run(&sql, &values)
            .map_err(|failure| failure.context(format_args!("the quarantine {}", self.table)))
    }

    /// Escapes, as JSON does, the characters for which the target may have rejected the row.
    fn storable(&self, text: &str) -> String {
        let mut stored = String::with_capacity(text.len());
        for c in text.chars() {
            if c != '\0' && (self.is_unicode || c.is_ascii()) {
                stored.push(c);
            } else {
                stored.extend(
                    c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")),
                );
            }
        }
        stored
    }
}
