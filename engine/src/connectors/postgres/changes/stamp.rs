//! What could change a leaf's rows without a word in the log, so that they must be copied again.

use serde::{Deserialize, Serialize};
use tokio_postgres::types::{Oid, Type};
use twox_hash::XxHash3_64;

use crate::connectors::postgres::connection::Connection;
use crate::connectors::postgres::failure::Attempt;

/// The catalog's word on one leaf, at some time.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Stamp {
    /// A hash of all that must stay as it is.
    fixed: u64,
    /// A hash of the versions of its columns, which any `ALTER COLUMN` changes.
    columns: u64,
    /// Its file, which a rewrite replaces, as a `TRUNCATE` does.
    file: Oid,
}

impl Stamp {
    pub fn new(fixed: &[&str], columns: &str, file: Oid) -> Self {
        let hash = |text: &str| XxHash3_64::oneshot(text.as_bytes());
        Self { fixed: hash(&fixed.join(";")), columns: hash(columns), file }
    }

    /// Whether the log has every change of the rows since `earlier`. An `ALTER COLUMN` changes values
    /// only by a rewrite.
    pub fn follows(self, earlier: Self) -> bool {
        self.fixed == earlier.fixed
            && (self.columns == earlier.columns || self.file == earlier.file)
    }
}

/// Postgres's own objects have lower ids, and never change.
const FIRST_USER_ID: Oid = 16384;

const TYPES: &str = "WITH RECURSIVE types (id) AS (SELECT unnest($1) UNION \
        SELECT part FROM types JOIN pg_type t ON t.oid = id, LATERAL (SELECT typelem UNION ALL SELECT typbasetype \
            UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0) AS parts (part)) \
    SELECT id, typrelid, concat( \
        (SELECT array_agg(enumlabel ORDER BY oid) FROM pg_enum WHERE enumtypid = id), \
        (SELECT array_agg(atttypid ORDER BY attnum) FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0)) \
    FROM types JOIN pg_type t ON t.oid = id ORDER BY id";

/// The users' types within some columns. The text of a value changes with their labels and attributes.
#[derive(Default)]
pub(super) struct UserTypes {
    /// What the catalog knows them by.
    pub ids: Vec<Oid>,
    pub text: String,
}

impl UserTypes {
    pub fn within(db: &Connection, types: impl Iterator<Item = Oid>) -> Attempt<Self> {
        let (types, mut found) =
            (Vec::from_iter(types.filter(|id| *id >= FIRST_USER_ID)), Self::default());
        if !types.is_empty() {
            for row in db.query(TYPES, &[(&types, Type::OID_ARRAY)])? {
                found.ids.extend([row.get::<_, Oid>(0), row.get(1)]);
                found.text.push_str(row.get(2));
            }
        }
        Ok(found)
    }
}
