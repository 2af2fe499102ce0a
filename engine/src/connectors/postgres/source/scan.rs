//! One pass over a table or a query. It goes through one cursor, and so sees one snapshot.

use penstock_core::error::{Result, refused};
use penstock_core::record::{Field, Schema};
use tokio_postgres::SimpleQueryRow;
use tokio_postgres::types::Type;

use crate::connectors::postgres::catalog::{self, Selected};
use crate::connectors::postgres::connection::Connection;
use crate::connectors::postgres::failure::Attempt;
use crate::connectors::postgres::name::quoted_list;
use crate::connectors::postgres::server::Server;
use crate::connectors::postgres::types::{Direction, Kind};

/// Fixes the text forms of values, whatever the server's defaults, and plans for reading every row.
/// A stricter isolation would take the snapshot before the wait for a table's lock, and a table that
/// was truncated and filled anew meanwhile looks empty to such a snapshot.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED, READ ONLY; SET LOCAL DateStyle = ISO; \
     SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex; SET LOCAL cursor_tuple_fraction = 1";

pub(super) struct Scan {
    connection: Connection,
    /// The field and the conversion of each value of a row.
    pub fields: Vec<(String, Kind)>,
}

impl Scan {
    /// Selects the columns of `select` that `schema` has, with `''` for those that are `unused`.
    pub fn open(server: &Server, select: &str, schema: &Schema, unused: &[&str]) -> Attempt<Self> {
        let connection = Connection::open(server, None)?;
        connection.run(BEGIN)?;
        let columns = &catalog::columns_of(&connection, select)?;
        let wanted = match schema {
            Schema::Any => columns.iter().map(|at| Field::new(&at.name, Schema::Any)).collect(),
            schema => schema.columns(),
        };
        let by_place = !matches!(schema, Schema::Struct(_) | Schema::Any)
            && wanted.len() == columns.len()
            && !wanted.iter().all(|field| columns.iter().any(|at| at.name == field.name));
        let (mut fields, mut values) = (Vec::new(), Vec::new());
        for (place, Field { name, schema, .. }) in wanted.into_iter().enumerate() {
            let at = if by_place { place } else { position(columns, &name)? };
            let (column, own) = (&columns[at], Kind::of(&columns[at].base));
            let mismatch = || refused(own.mismatch(column.base.name(), &column.name, &schema));
            let kind = own.for_field(&schema, Direction::Read).ok_or_else(mismatch)?;
            values.push(match &column.base {
                _ if unused.contains(&&*name) => "''".to_owned(),
                // Postgres ignores the padding when it compares, and a join here would not.
                padded if *padded == Type::BPCHAR => format!("c{at}::text"),
                _ => format!("c{at}"),
            });
            fields.push((name, kind));
        }
        let aliases: Vec<_> = (0..columns.len()).map(|at| format!("c{at}")).collect();
        // The line break ends a comment at the end of the query.
        let declare = format!(
            "DECLARE penstock_rows NO SCROLL CURSOR FOR SELECT {} FROM ({select}\n) AS given ({})",
            values.join(", "),
            aliases.join(", ")
        );
        connection.execute(&declare, &[])?;
        Ok(Self { connection, fields })
    }

    /// The next rows, or none at the end.
    pub fn fetch(&self) -> Attempt<Vec<SimpleQueryRow>> {
        let rows = self.connection.query_texts("FETCH 4096 FROM penstock_rows")?;
        if rows.is_empty() {
            self.connection.run("COMMIT")?;
        }
        Ok(rows)
    }
}

fn position(columns: &[Selected], name: &str) -> Result<usize> {
    let mut named = (0..columns.len()).filter(|at| columns[*at].name == name);
    match (named.next(), named.next()) {
        (Some(at), None) => Ok(at),
        (Some(_), Some(_)) => Err(refused(format!("two columns are called `{name}`"))),
        (None, _) => {
            let names = quoted_list(columns.iter().map(|column| &column.name));
            Err(refused(format!("there is no column `{name}` among {names}")))
        }
    }
}
