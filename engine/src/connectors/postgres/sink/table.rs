//! The table that a sink writes: finding it, creating it, and checking that the rows fit.

use penstock_core::error::{Result, refused};
use penstock_core::record::{Field, Schema};
use tokio_postgres::types::Type;

use crate::connectors::postgres::catalog;
use crate::connectors::postgres::connection::Connection;
use crate::connectors::postgres::failure::Attempt;
use crate::connectors::postgres::name::{self, TableName, quoted, quoted_list};
use crate::connectors::postgres::types::{Direction, Kind, column_type, may_be_null};

/// A column that rows are written to.
#[derive(Clone, PartialEq)]
pub(super) struct Column {
    pub name: String,
    pub kind: Kind,
    /// Its type without a length, since a cast to `varchar(3)` would cut text short in silence.
    pub cast: String,
    pub has_default: bool,
}

/// A column as the catalog describes it.
struct CatalogColumn {
    column: Column,
    /// Its type as SQL, for messages.
    declared: String,
    not_null: bool,
    generated: bool,
    /// This user has the privilege.
    may_insert: bool,
}

/// The table's name with its schema, if it exists.
pub(super) fn find(connection: &Connection, name: &TableName) -> Attempt<Option<TableName>> {
    let rows = connection.query(
        "SELECT n.nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
         WHERE c.oid = to_regclass($1)",
        &[(&name.to_string(), Type::TEXT)],
    )?;
    Ok(rows.first().map(|row| TableName { schema: row.get(0), table: name.table.clone() }))
}

/// Creates a table unless it exists, and then it must be [durable](check_durable). `IF NOT EXISTS`
/// alone would need the right to create tables even then, and fails when two sessions race.
pub(super) fn ensure(
    connection: &Connection,
    name: &TableName,
    columns: &str,
) -> Attempt<TableName> {
    if let Some(found) = find(connection, name)? {
        return check_durable(connection, &found).map(|()| found);
    }
    let create = format!(
        "SELECT pg_advisory_xact_lock(hashtext('penstock'), 0); \
         CREATE TABLE IF NOT EXISTS {name} ({columns})"
    );
    connection
        .run(&create)
        .map_err(|failure| failure.context(format_args!("cannot create {name}")))?;
    Ok(find(connection, name)?
        .ok_or_else(|| refused(format!("{name} is not on the search path")))?)
}

/// The columns and the key of a new table for rows with these fields.
pub(super) fn definition(fields: &[Field], key: Option<&[String]>) -> Result<String> {
    let mut parts = Vec::new();
    for Field { name, schema, .. } in fields {
        name::check(name)?;
        let constraint = if may_be_null(schema) { "" } else { " NOT NULL" };
        parts.push(format!("{} {}{constraint}", quoted(name), column_type(schema)));
    }
    if let Some(key) = key {
        let nullable = |field: &Field| key.contains(&field.name) && may_be_null(&field.schema);
        let constraint =
            if fields.iter().any(nullable) { "UNIQUE NULLS NOT DISTINCT" } else { "PRIMARY KEY" };
        parts.push(format!("{constraint} ({})", quoted_list(key)));
    }
    Ok(parts.join(", "))
}

/// Checks that rows with `fields` can be written to the table, and gives their columns. Where the
/// fields are unknown, that is every column that can be written.
pub(super) fn check(
    connection: &Connection,
    table: &TableName,
    fields: Option<&[Field]>,
    key: Option<&[String]>,
) -> Attempt<Vec<Column>> {
    check_relation(connection, table, key.is_none())?;
    let found = read_columns(connection, table)?;
    let (mut columns, mut problems) = (Vec::new(), Vec::new());
    let writable = found.iter().filter(|found| !found.generated && found.may_insert);
    let untyped: Vec<_> =
        writable.map(|found| Field::new(&found.column.name, Schema::Any)).collect();
    let written = fields.unwrap_or(&untyped);
    for field in written {
        match column_of(field, &found) {
            Ok(column) => columns.push(column),
            Err(problem) => problems.push(problem),
        }
    }
    let is_written = |name: &str| written.iter().any(|field| field.name == name);
    for CatalogColumn { column: Column { name, has_default, .. }, not_null, .. } in &found {
        if *not_null && !has_default && !is_written(name) {
            problems
                .push(format!("the column `{name}` is NOT NULL, and has no default and no field"));
        }
    }
    for name in key.unwrap_or_default().iter().filter(|name| !is_written(name)) {
        problems.push(format!("the key `{name}` is not a column that can be written"));
    }
    if !problems.is_empty() {
        return Err(refused(format!("the rows do not fit {table}: {}", problems.join("; "))).into());
    }
    if let Some(key) = key {
        let takes_null = |name| found.iter().any(|at| at.column.name == name && !at.not_null);
        let mut keys = written.iter().filter(|field| key.contains(&field.name));
        let nullable = keys.find(|field| may_be_null(&field.schema) && takes_null(&*field.name));
        check_index(connection, table, key, nullable.map(|field| &*field.name))?;
    }
    Ok(columns)
}

fn column_of(Field { name, schema, .. }: &Field, all: &[CatalogColumn]) -> Result<Column, String> {
    let Some(found) = all.iter().find(|found| found.column.name == *name) else {
        let names = quoted_list(all.iter().map(|found| &found.column.name));
        return Err(format!("there is no column `{name}` among {names}"));
    };
    if found.generated {
        return Err(format!("the column `{name}` is generated, so the rows must leave it out"));
    }
    if !found.may_insert {
        return Err(format!("this user has no INSERT privilege on the column `{name}`"));
    }
    match found.column.kind.for_field(schema, Direction::Write) {
        Some(kind) => Ok(Column { kind, ..found.column.clone() }),
        None => Err(found.column.kind.mismatch(&found.declared, name, schema)),
    }
}

fn check_relation(connection: &Connection, table: &TableName, is_copy: bool) -> Attempt<()> {
    let rows = connection.query(
        "SELECT relkind IN ('r', 'p'), row_security_active(oid) FROM pg_class WHERE oid = $1::regclass",
        &[(&table.to_string(), Type::TEXT)],
    )?;
    let problem = match rows.first().map(|row| (row.get(0), row.get(1))) {
        None | Some((false, _)) => "is not an ordinary or a partitioned table",
        Some((_, true)) if is_copy => "has row-level security, which COPY refuses: use `upsert`",
        _ => return check_durable(connection, table),
    };
    Err(refused(format!("{table} {problem}")).into())
}

/// Refuses a table that could lose rows whose transaction has committed, in any of its partitions.
pub(super) fn check_durable(connection: &Connection, table: &TableName) -> Attempt<()> {
    // `pg_partition_tree` would lock every partition.
    let rows = connection.query(
        "WITH RECURSIVE tree (id) AS ( \
             SELECT $1::regclass::oid UNION ALL \
             SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = id \
             JOIN pg_class ON oid = inhrelid WHERE relispartition) \
         SELECT id::regclass::text, id = $1::regclass, relkind = 'f' FROM tree JOIN pg_class ON oid = id \
         WHERE relkind = 'f' OR relkind = 'r' AND relpersistence <> 'p' LIMIT 1",
        &[(&table.to_string(), Type::TEXT)],
    )?;
    let Some(row) = rows.first() else { return Ok(()) };
    let (name, is_whole, is_foreign): (&str, bool, bool) = (row.get(0), row.get(1), row.get(2));
    let what =
        if is_whole { table.to_string() } else { format!("the partition {name} of {table}") };
    let problem = match is_foreign {
        true => "is a foreign table, so its rows would not commit with the marker".to_owned(),
        false => {
            format!("is unlogged, so a crash would empty it: run `ALTER TABLE {name} SET LOGGED`")
        }
    };
    Err(refused(format!("{what} {problem}")).into())
}

fn read_columns(connection: &Connection, table: &TableName) -> Attempt<Vec<CatalogColumn>> {
    let attributes = connection.query(
        "SELECT format_type(atttypid, atttypmod), attnotnull, \
                atthasdef OR attidentity <> '' OR t.typdefault IS NOT NULL, \
                attgenerated <> '' OR attidentity = 'a', \
                has_column_privilege(attrelid, attnum, 'INSERT'), attname::text, atttypid, \
                greatest(atttypmod, t.typtypmod) AS modifier \
         FROM pg_attribute JOIN pg_type t ON t.oid = atttypid \
         WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
        &[(&table.to_string(), Type::TEXT)],
    )?;
    let found = attributes.iter().map(|row| {
        let base = catalog::base_type(connection, row.get("atttypid"))?;
        let cast = format!("{}.{}", quoted(base.schema()), quoted(base.name()));
        Ok(CatalogColumn {
            column: Column {
                name: row.get("attname"),
                kind: Kind::of(&base).modified(row.get("modifier")),
                cast,
                has_default: row.get(2),
            },
            declared: row.get(0),
            not_null: row.get(1),
            generated: row.get(3),
            may_insert: row.get(4),
        })
    });
    found.collect()
}

/// Checks that an upsert's key has a unique index. `nullable` is a key column in which a row can
/// put a NULL.
fn check_index(
    connection: &Connection,
    table: &TableName,
    key: &[String],
    nullable: Option<&str>,
) -> Attempt<()> {
    // `indnullsnotdistinct` is read through JSON because servers before version 15 lack it.
    let indexes = connection.query(
        "SELECT ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid \
                      AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])), \
                coalesce((to_jsonb(i) ->> 'indnullsnotdistinct')::boolean, false) \
         FROM pg_index i WHERE indrelid = $1::regclass AND indisunique AND indisvalid \
         AND indimmediate AND indpred IS NULL AND indexprs IS NULL",
        &[(&table.to_string(), Type::TEXT)],
    )?;
    let is_key =
        |names: Vec<String>| names.len() == key.len() && key.iter().all(|k| names.contains(k));
    let on_key = indexes.iter().filter(|index| is_key(index.get(0)));
    let create = format!("CREATE UNIQUE INDEX ON {table} ({})", quoted_list(key));
    let problem = match (on_key.map(|index| index.get::<_, bool>(1)).max(), nullable) {
        (None, None) => format!("{table} has no unique index on exactly the key: run `{create}`"),
        (None | Some(false), Some(column)) => format!(
            "the key `{column}` can be NULL, and {table} has no unique index under which NULLs are \
             equal, so such a row would be added anew each time: make the column NOT NULL, or run \
             `{create} NULLS NOT DISTINCT`"
        ),
        _ => return Ok(()),
    };
    Err(refused(problem).into())
}
