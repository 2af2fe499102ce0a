//! Sends rows within an open transaction, and finds those that the server rejects.
//!
//! An error does not always say which row caused it. So a statement that fails is rolled back and
//! tried as two halves, in order, until the row at fault stands alone.

use std::ops::Range;

use tokio_postgres::types::Type;

use super::encode::Grid;
use super::table::Column;
use crate::connectors::postgres::connection::{Connection, Parameter};
use crate::connectors::postgres::failure::{Attempt, Failure};
use crate::connectors::postgres::name::{TableName, quoted, quoted_list};

/// The statement that writes some columns of a table.
pub(super) struct Statement {
    sql: String,
    /// The places of the columns that it is given.
    given: Vec<usize>,
    /// It is a `COPY`, and not an upsert.
    is_copy: bool,
}

impl Statement {
    pub fn new(table: &TableName, columns: &[Column], key: Option<&[String]>) -> Self {
        let names = quoted_list(columns.iter().map(|column| &column.name));
        let sql = match key {
            None => format!("COPY {table} ({names}) FROM STDIN"),
            Some(key) => {
                format!("INSERT INTO {table} AS target ({names}) {}", upsert(columns, key))
            }
        };
        Self { sql, given: (0..columns.len()).collect(), is_copy: key.is_none() }
    }

    /// The statement that deletes the rows with the same `key`.
    pub fn delete(table: &TableName, columns: &[Column], key: &[String]) -> Self {
        let given =
            Vec::from_iter((0..columns.len()).filter(|at| key.contains(&columns[*at].name)));
        let list = |item: &dyn Fn(usize, &Column) -> String, between| {
            let items = given.iter().zip(1..).map(|(at, n)| item(n, &columns[*at]));
            Vec::from_iter(items).join(between)
        };
        // Unlike `IS NOT DISTINCT FROM`, this lets the server use the key's index.
        let equal = |n, Column { name, cast, .. }: &Column| {
            let name = quoted(name);
            format!(
                "(target.{name} = gone.c{n}::{cast} OR target.{name} IS NULL AND gone.c{n} IS NULL)"
            )
        };
        let sql = format!(
            "DELETE FROM {table} AS target USING unnest({}) AS gone ({}) WHERE {}",
            list(&|n, _| format!("${n}"), ", "),
            list(&|n, _| format!("c{n}"), ", "),
            list(&equal, " AND "),
        );
        Self { sql, given, is_copy: false }
    }

    /// Has the server check its privileges, and an upsert's conflict target.
    pub fn check(&self, connection: &Connection) -> Attempt<()> {
        if self.is_copy {
            return Ok(());
        }
        connection.check(&self.sql, &arrays(&vec![Vec::new(); self.given.len()]))
    }

    /// Writes the rows of `grid`. For each that fails, it calls `reject` with its index in the
    /// epoch and the cause.
    pub fn write(
        &self,
        connection: &Connection,
        grid: &Grid<'_>,
        reject: &mut dyn FnMut(usize, String) -> Attempt<()>,
    ) -> Attempt<()> {
        let mut pending = Vec::from_iter(Some(0..grid.origins.len()).filter(|all| !all.is_empty()));
        while let Some(rows) = pending.pop() {
            connection.run("SAVEPOINT attempt")?;
            match self.send(connection, grid, rows.clone()) {
                Ok(()) => connection.run("RELEASE attempt")?,
                Err(Failure::Rejected(cause)) => {
                    connection.run("ROLLBACK TO attempt; RELEASE attempt")?;
                    if rows.len() == 1 {
                        reject(grid.origins[rows.start], cause)?;
                    } else {
                        let middle = rows.start.midpoint(rows.end);
                        pending.extend([middle..rows.end, rows.start..middle]);
                    }
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    }

    fn send(&self, connection: &Connection, grid: &Grid<'_>, rows: Range<usize>) -> Attempt<()> {
        if !self.is_copy {
            let column = |at| rows.clone().map(|row| grid.cell(row, at)).collect();
            let columns: Vec<_> = self.given.iter().copied().map(column).collect();
            return connection.insert(&self.sql, &arrays(&columns));
        }
        let mut data = Vec::new();
        for row in rows {
            for &at in &self.given {
                put_copy_cell(grid.cell(row, at), &mut data);
                data.push(if at + 1 == self.given.len() { b'\n' } else { b'\t' });
            }
        }
        connection.copy(&self.sql, data.into())
    }
}

fn arrays<'a>(columns: &'a [Vec<Option<&str>>]) -> Vec<Parameter<'a>> {
    columns.iter().map(|column| (column as _, Type::TEXT_ARRAY)).collect()
}

fn put_copy_cell(cell: Option<&str>, out: &mut Vec<u8>) {
    let Some(text) = cell else { return out.extend(b"\\N") };
    for byte in text.bytes() {
        match byte {
            b'\\' => out.extend(b"\\\\"),
            b'\t' => out.extend(b"\\t"),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            byte => out.push(byte),
        }
    }
}

/// Each column is bound as one array, which needs no temporary table. One statement cannot update
/// a row twice, so the server keeps the last row of each key, by its own idea of equality. Keys
/// that become equal only once they are stored, as by rounding, fail, and the halving parts them.
fn upsert(columns: &[Column], key: &[String]) -> String {
    let list = |item: &dyn Fn(usize, &Column) -> Option<String>| {
        let items = columns.iter().zip(1..).filter_map(|(column, n)| item(n, column));
        items.collect::<Vec<_>>().join(", ")
    };
    let parameters = list(&|n, _| Some(format!("${n}")));
    let aliases = list(&|n, _| Some(format!("c{n}")));
    let casts = list(&|n, column| Some(format!("c{n}::{} AS c{n}", column.cast)));
    let keys = list(&|n, column| key.contains(&column.name).then(|| format!("c{n}")));
    let updates = list(&|_, Column { name, .. }| {
        (!key.contains(name)).then(|| format!("{0} = excluded.{0}", quoted(name)))
    });
    let action =
        if updates.is_empty() { "NOTHING".into() } else { format!("UPDATE SET {updates}") };
    format!(
        "SELECT DISTINCT ON ({keys}) {aliases} \
         FROM (SELECT {casts}, n FROM unnest({parameters}) WITH ORDINALITY AS given ({aliases}, n)) AS typed \
         ORDER BY {keys}, n DESC ON CONFLICT ({}) DO {action}",
        quoted_list(key)
    )
}
