//! What the catalog says of a followed table, and whether it can be followed. No query here takes a
//! lock, so a migration holds none of them up.

use std::collections::BTreeMap;

use penstock_core::error::{Result, refused};
use penstock_core::record::Field;
use serde::{Deserialize, Serialize};
use tokio_postgres::Row;
use tokio_postgres::types::{Oid, Type};

use super::stamp::{Stamp, UserTypes};
use crate::connectors::postgres::catalog::base_type;
use crate::connectors::postgres::connection::Connection;
use crate::connectors::postgres::failure::{Attempt, Failure};
use crate::connectors::postgres::name::{TableName, quoted_list};
use crate::connectors::postgres::types::{Direction, Kind};

/// Ends an error after which the checkpoint's copy of the table is of no use.
pub(super) const START_ANEW: &str = "Start the query with a new checkpoint location";

/// What a query has asked for.
#[derive(Clone)]
pub(super) struct Wanted {
    pub name: TableName,
    pub fields: Vec<Field>,
}

/// What must stay as it is of a column that the record needs.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Declaration {
    pub name: String,
    /// A column that is dropped and added again has another.
    number: i16,
    pub type_id: Oid,
    modifier: i32,
    /// The type as SQL names it.
    shown: String,
}

impl Declaration {
    /// Whether its values are still what they were as `before`.
    fn keeps_values_of(&self, before: &Self) -> bool {
        let is_longer = self.type_id == Type::VARCHAR.oid()
            && before.modifier != -1
            && (self.modifier == -1 || self.modifier > before.modifier);
        self.type_id == before.type_id && (self.modifier == before.modifier || is_longer)
    }
}

#[derive(Clone)]
pub(super) struct Column {
    pub declared: Declaration,
    /// How its text is read.
    pub kind: Kind,
    /// Postgres ignores the padding of `char(n)` when it compares, and a join here would not.
    pub is_padded: bool,
    /// It changes with any `ALTER COLUMN`.
    version: String,
}

/// A table as the query has copied it. The checkpoint keeps this.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Copied {
    id: Oid,
    fields: Vec<Declaration>,
    pub membership: Option<Oid>,
    /// The stamp of each leaf that the query may have rows of, or `None` if those rows are out of date.
    pub leaves: BTreeMap<Oid, Option<Stamp>>,
}

pub(super) struct Table {
    pub id: Oid,
    /// As SQL, with its schema.
    pub name: String,
    pub is_partitioned: bool,
    pub fields: Vec<Column>,
    /// The columns that tell rows apart. There are none if rows can be equal.
    pub key: Vec<Column>,
    /// The stamp of each leaf.
    pub leaves: BTreeMap<Oid, Stamp>,
    /// The ids of all that those are about: the table, its partitions and the types of its columns.
    pub objects: Vec<Oid>,
    /// The id of its place in its publication, once it has one.
    pub membership: Option<Oid>,
}

const TABLE: &str = "SELECT c.oid, format('%I.%I', nspname, relname) AS name, relkind::text AS kind, \
        row_security_active(c.oid) AS is_filtered, quote_ident(current_user) AS role, \
        CASE relkind WHEN 'p' THEN has_column_privilege(c.oid, 'tableoid', 'SELECT') END AS may_tell_leaves, \
        concat((SELECT xmin FROM pg_publication WHERE pubname = $2 || c.oid)) AS publication_version, \
        pg_has_role(relowner, 'USAGE') AND has_database_privilege(current_database(), 'CREATE') AS may_publish \
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass($1)";

const COLUMNS: &str = "SELECT attname::text AS name, attnum, atttypid, atttypmod, xmin::text AS version, \
        format_type(atttypid, atttypmod) AS shown, attgenerated <> '' AS is_generated, \
        has_column_privilege(attrelid, attnum, 'SELECT') AS may_read \
    FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

/// The table, and then all its partitions. A key is known by its constraint, if it has one, since that
/// outlasts a `REINDEX CONCURRENTLY`. From version 18, the identity of a table that is published
/// cannot have a generated column that is not.
const TREE: &str = "WITH RECURSIVE tree (id, attached) AS (SELECT $1::oid, '' UNION ALL \
        SELECT inhrelid, attached || ' ' || i.xmin::text FROM pg_inherits i JOIN tree ON inhparent = id), \
    keys AS (SELECT indrelid, indisprimary, indisreplident, attname::text, coalesce((SELECT oid FROM pg_constraint \
            WHERE conrelid = id AND conindid = indexrelid AND contype IN ('p', 'u')), indexrelid) AS key_id \
        FROM tree JOIN pg_index ON indrelid = id AND indimmediate AND indisvalid JOIN pg_attribute \
        ON attrelid = id AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])), \
    named AS (SELECT indrelid AS id, array_agg(attname ORDER BY attname) FILTER (WHERE indisprimary) AS primary_key, \
        array_agg(attname ORDER BY attname) FILTER (WHERE indisreplident) AS chosen_key, \
        array_agg(DISTINCT key_id) FILTER (WHERE indisprimary OR indisreplident) AS key_ids FROM keys GROUP BY 1) \
    SELECT id, attached, id::regclass::text AS name, relkind::text AS kind, relpersistence = 'p' AS is_logged, \
        relreplident::text AS identity, primary_key, chosen_key, concat(key_ids) AS key_ids, relfilenode, \
        current_setting('server_version_num')::int >= 180000 AND relreplident = 'f' \
            AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = id AND attgenerated <> '') AS lacks_generated \
    FROM tree JOIN pg_class c ON c.oid = id LEFT JOIN named USING (id) ORDER BY id <> $1";

/// Row filters and lists of columns came with version 15, and so are looked for by name.
const PUBLICATION: &str = "SELECT r.oid, coalesce(prrelid = $2 AND pubinsert AND pubupdate AND pubdelete \
        AND pubtruncate AND NOT pubviaroot AND to_jsonb(r) ->> 'prqual' IS NULL \
        AND to_jsonb(r) ->> 'prattrs' IS NULL, false) \
    FROM pg_publication p LEFT JOIN pg_publication_rel r ON prpubid = p.oid WHERE pubname = $1";

pub(super) const PUBLICATION_PREFIX: &str = "penstock_table_";

impl Table {
    /// Looks the table up, and refuses it if it cannot be followed, or not from what has been `copied`.
    pub fn find(db: &Connection, wanted: &Wanted, copied: Option<&Copied>) -> Attempt<Self> {
        let found = Self::look_up(db, wanted, copied);
        found.map_err(|failure| failure.context(format_args!("cannot follow {}", wanted.name)))
    }

    fn look_up(db: &Connection, wanted: &Wanted, copied: Option<&Copied>) -> Attempt<Self> {
        let found = db.query(
            TABLE,
            &[(&wanted.name.to_string(), Type::TEXT), (&PUBLICATION_PREFIX, Type::TEXT)],
        )?;
        let table = found.first().ok_or_else(|| refused("there is no such table"))?;
        let (id, name, role): (Oid, String, &str) =
            (table.get("oid"), table.get("name"), table.get("role"));
        if copied.is_some_and(|copied| copied.id != id) {
            return Err(refusal(format!(
                "it is not the table that the checkpoint has followed. {START_ANEW}"
            )));
        } else if !["r", "p"].contains(&table.get("kind")) {
            return Err(refusal(
                "only a table has changes in the log. For a view, follow its tables",
            ));
        } else if table.get("is_filtered") {
            return Err(refusal(format!(
                "row-level security hides rows from this user, and the log would show them: \
                 ALTER ROLE {role} BYPASSRLS"
            )));
        }
        let is_partitioned = table.get::<_, &str>("kind") == "p";
        let tree = db.query(TREE, &[(&id, Type::OID)])?;
        let key = key_of(&tree, is_partitioned)?;

        let columns = db.query(COLUMNS, &[(&id, Type::OID)])?;
        copied.map_or(Ok(()), |copied| copied.check_columns(&columns))?;
        let column = |column: &str| Column::find(db, &columns, column, (&name, role));
        let field = |field: &Field| Ok(column(&field.name)?.read_as(field)?);
        let fields: Vec<_> = wanted.fields.iter().map(field).collect::<Attempt<_>>()?;
        let key: Vec<_> = key.iter().map(|name| column(name)).collect::<Attempt<_>>()?;

        if table.get::<_, Option<bool>>("may_tell_leaves") == Some(false) {
            return Err(refusal(format!(
                "this user may not see which partition a row is in: GRANT SELECT (tableoid) ON {name} TO {role}"
            )));
        }

        let types = UserTypes::within(db, fields.iter().chain(&key).map(|it| it.declared.type_id))?;
        let versions = Vec::from_iter(fields.iter().chain(&key).map(|it| &*it.version)).join(",");
        let key_names = quoted_list(key.iter().map(|it| &*it.declared.name));
        let stamp = |leaf: &Row| {
            // A partition can be unlogged for a while, though its table is published. Only its file shows that.
            let file: Oid = leaf.get("relfilenode");
            let fixed_file = if is_partitioned { file.to_string() } else { String::new() };
            let (attached, key_ids) = (leaf.get("attached"), leaf.get("key_ids"));
            let fixed = [
                attached,
                &*fixed_file,
                &key_names,
                key_ids,
                &types.text,
                table.get("publication_version"),
            ];
            (leaf.get("id"), Stamp::new(&fixed, &versions, file))
        };
        let leaves = tree.iter().filter(|row| is_leaf(row)).map(stamp).collect();
        let objects = tree.iter().map(|row| row.get("id")).chain(types.ids).collect();
        let mut found =
            Self { id, name, is_partitioned, fields, key, leaves, objects, membership: None };
        found.membership = found.find_membership(db, table.get("may_publish"), copied)?;
        Ok(found)
    }

    pub fn publication(&self) -> String {
        format!("{PUBLICATION_PREFIX}{}", self.id)
    }

    pub fn publishing_sql(&self) -> String {
        format!("CREATE PUBLICATION {} FOR TABLE ONLY {}", self.publication(), self.name)
    }

    fn find_membership(
        &self,
        db: &Connection,
        may_publish: bool,
        copied: Option<&Copied>,
    ) -> Attempt<Option<Oid>> {
        let publication = self.publication();
        let members =
            db.query(PUBLICATION, &[(&publication, Type::TEXT), (&self.id, Type::OID)])?;
        let membership = members.first().and_then(|member| member.get(0));
        if copied.is_some_and(|copied| copied.membership != membership) {
            Err(refusal(format!(
                "its publication {publication} has been dropped or changed, so changes may be missing. {START_ANEW}"
            )))
        } else if members.iter().any(|member| !member.get::<_, bool>(1)) {
            Err(refusal(format!(
                "the publication {publication} must have all the changes of this table, and no others: \
                 DROP PUBLICATION {publication}"
            )))
        } else if members.is_empty() && !may_publish {
            Err(refusal(format!(
                "this user may not publish it. Have its owner run: {}",
                self.publishing_sql()
            )))
        } else {
            Ok(membership)
        }
    }

    /// The table before any of its rows are copied.
    pub fn without_rows(&self) -> Copied {
        let fields = self.fields.iter().map(|column| column.declared.clone()).collect();
        Copied { id: self.id, fields, membership: self.membership, leaves: BTreeMap::new() }
    }

    /// Whether the query has this leaf's rows, and needs only their changes.
    pub fn is_current(&self, leaf: Oid, copied: &Copied) -> bool {
        let stamps = self.leaves.get(&leaf).zip(copied.leaves.get(&leaf).copied().flatten());
        stamps.is_some_and(|(now, then)| now.follows(then))
    }

    /// Whether that is so of all its leaves, and the query has no others.
    pub fn is_all_current(&self, copied: &Copied) -> bool {
        self.leaves.keys().chain(copied.leaves.keys()).all(|leaf| self.is_current(*leaf, copied))
    }
}

fn refusal(why: impl Into<String>) -> Failure {
    refused(why.into()).into()
}

fn is_leaf(table: &Row) -> bool {
    table.get::<_, &str>("kind") != "p"
}

/// The names of the key's columns. It refuses a table whose updates and deletes would fail once it is
/// published, or whose changes would not all be in the log.
fn key_of(tree: &[Row], is_partitioned: bool) -> Result<Vec<String>> {
    let names = |table: &Row, of: &str| table.get::<_, Option<Vec<String>>>(of).unwrap_or_default();
    let root = tree.first().ok_or_else(|| refused("it has just been dropped"))?;
    let is_chosen = !is_partitioned && root.get::<_, &str>("identity") == "i";
    let key = names(root, if is_chosen { "chosen_key" } else { "primary_key" });
    if is_partitioned && key.is_empty() {
        return Err(refused(format!(
            "it has no primary key that is checked at once, so updates and deletes in a new partition \
             would fail once it is published: ALTER TABLE {} ADD PRIMARY KEY (..)",
            root.get::<_, &str>("name")
        )));
    } else if !is_partitioned && tree.len() > 1 {
        return Err(refused(
            "other tables inherit from it. Only partitions can be followed as one table",
        ));
    }
    for leaf in tree.iter().filter(|table| is_leaf(table)) {
        let name: &str = leaf.get("name");
        if !leaf.get::<_, bool>("is_logged") || leaf.get::<_, &str>("kind") != "r" {
            return Err(refused(format!(
                "the changes of {name} are not in the log, since it is unlogged or foreign: ALTER TABLE {name} SET LOGGED"
            )));
        }
        let has_identity = match leaf.get("identity") {
            "f" if leaf.get("lacks_generated") => {
                return Err(refused(format!(
                    "{name} has a generated column, so its updates and deletes would fail once it is \
                     published. Give it a primary key, and run: ALTER TABLE {name} REPLICA IDENTITY DEFAULT"
                )));
            }
            "f" => true,
            "d" => !key.is_empty() && names(leaf, "primary_key") == key,
            "i" => !key.is_empty() && names(leaf, "chosen_key") == key,
            _ => false,
        };
        if !has_identity {
            return Err(refused(format!(
                "{name} has no replica identity that tells its rows apart, so its updates and deletes would \
                 fail once it is published. Give it a primary key that is not deferrable, with the default \
                 identity, or run: ALTER TABLE {name} REPLICA IDENTITY FULL"
            )));
        }
    }
    Ok(key)
}

fn declaration(column: &Row) -> Declaration {
    Declaration {
        name: column.get("name"),
        number: column.get("attnum"),
        type_id: column.get("atttypid"),
        modifier: column.get("atttypmod"),
        shown: column.get("shown"),
    }
}

impl Copied {
    fn check_columns(&self, columns: &[Row]) -> Result<()> {
        for before @ Declaration { name, shown, .. } in &self.fields {
            let now = columns.iter().map(declaration).find(|now| now.number == before.number);
            let change = match now {
                None => "has been dropped".to_owned(),
                Some(now) if now.name != *name => format!("has been renamed to `{}`", now.name),
                Some(now) if now.keeps_values_of(before) => continue,
                Some(now) => format!("was {shown}, and is now {}", now.shown),
            };
            return Err(refused(format!(
                "the column `{name}`, which the record needs, {change}. {START_ANEW}"
            )));
        }
        Ok(())
    }
}

impl Column {
    fn find(
        db: &Connection,
        columns: &[Row],
        name: &str,
        (table, role): (&str, &str),
    ) -> Attempt<Self> {
        let Some(column) = columns.iter().find(|column| column.get::<_, &str>("name") == name)
        else {
            let names = quoted_list(columns.iter().map(|column| column.get::<_, &str>("name")));
            return Err(refusal(format!("there is no column `{name}` among {names}")));
        };
        if column.get("is_generated") {
            return Err(refusal(format!(
                "the column `{name}` is generated, and the log does not have it. It cannot be in the record or the key"
            )));
        } else if !column.get::<_, bool>("may_read") {
            return Err(refusal(format!(
                "this user may not read `{name}`: GRANT SELECT ON {table} TO {role}"
            )));
        }
        let declared = declaration(column);
        let base = base_type(db, declared.type_id)?;
        let (kind, version) = (Kind::of(&base), column.get("version"));
        Ok(Self { declared, kind, is_padded: base == Type::BPCHAR, version })
    }

    fn read_as(self, field: &Field) -> Result<Self> {
        let mismatch =
            || refused(self.kind.mismatch(&self.declared.shown, &field.name, &field.schema));
        let kind = self.kind.for_field(&field.schema, Direction::Read).ok_or_else(mismatch)?;
        Ok(Self { kind, ..self })
    }
}
