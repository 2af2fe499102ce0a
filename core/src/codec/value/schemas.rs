//! The schemas of the program's records, for code that has only serde's bounds on a type.

use std::any::TypeId;

use super::registry::{Registry, register_all};
use crate::record::{Record, Schema};

static SCHEMAS: Registry<fn() -> Schema> = Registry::new();

/// The derive calls this for each record that has no type parameters.
pub(super) fn register_schema<T: Record>() {
    SCHEMAS.insert(TypeId::of::<T>(), T::schema);
}

/// The schema of `T`, if it is such a record.
pub fn schema_if_record<T>() -> Option<Schema> {
    register_all();
    SCHEMAS.get(typeid::of::<T>()).map(|schema| schema())
}
