//! Finds the types of columns.
//!
//! tokio-postgres would do so by itself, with named statements that it keeps for as long as it is
//! connected. Behind a pooler, its next transaction lacks them and another client trips over them.
//! So no statement that it prepares or reads in binary may have a column of a user's type.

use penstock_core::error::refused;
use tokio_postgres::types::{Kind as Class, Oid, Type};

use super::connection::Connection;
use super::failure::Attempt;

/// The type of this id, or for a domain the type that it is based on.
pub(super) fn base_type(connection: &Connection, id: Oid) -> Attempt<Type> {
    if let Some(built_in) = Type::from_oid(id) {
        return Ok(built_in);
    }
    let rows = connection.query(
        "SELECT typname::text, nspname::text, typtype::text, typbasetype, typelem, \
                ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder) \
         FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace WHERE t.oid = $1",
        &[(&id, Type::OID)],
    )?;
    let row = rows.first().ok_or_else(|| refused("a column's type has just been dropped"))?;
    let class = match (row.get(2), row.get::<_, Oid>("typelem")) {
        ("d", _) => return base_type(connection, row.get("typbasetype")),
        ("e", _) => Class::Enum(row.get(5)),
        ("b", 0) => Class::Simple,
        ("b", item) => Class::Array(base_type(connection, item)?),
        // A composite or a range is text to us, whatever its parts.
        _ => Class::Pseudo,
    };
    Ok(Type::new(row.get(0), id, class, row.get(1)))
}

/// A column of a query.
pub(super) struct Selected {
    pub name: String,
    pub base: Type,
}

/// The columns of a query, of which no row is read. It takes the locks that reading will need.
pub(super) fn columns_of(connection: &Connection, select: &str) -> Attempt<Vec<Selected>> {
    // This refuses several statements, which the next call would run.
    connection.check(select, &[])?;
    // The line break ends a comment at the end of the query.
    let empty = format!("SELECT * FROM ({select}\n) AS given LIMIT 0");
    let names = connection.column_names(&empty)?;
    if names.is_empty() {
        return Err(refused("it gives no columns").into());
    }
    let aliases: Vec<_> = (0..names.len()).map(|at| format!("c{at}")).collect();
    let types: Vec<_> = aliases.iter().map(|alias| format!("pg_typeof({alias})::oid")).collect();
    // The outer join gives one row of NULLs, which have their columns' types.
    let sql = format!(
        "SELECT ARRAY[{}] FROM (SELECT) AS one LEFT JOIN ({empty}) AS empty ({}) ON true",
        types.join(", "),
        aliases.join(", ")
    );
    let ids: Vec<Oid> = connection.query(&sql, &[])?[0].get(0);
    let selected = |(name, id)| Ok(Selected { name, base: base_type(connection, id)? });
    names.into_iter().zip(ids).map(selected).collect()
}
