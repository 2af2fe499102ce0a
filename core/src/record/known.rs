//! Knows some types of other crates by their names. That needs no cargo feature, and works where no
//! schema tells of a value: in a type that is no record, or under `#[record(with = String)]`.

use std::any::type_name;

use serde::de::Visitor;

use super::schema::Schema;

/// The schema of the type that `V` reads, if `V` is the visitor that comes with that type. A
/// visitor of the user's may expect any text. For other types, this folds to a constant.
#[inline(always)]
pub fn schema_read_by<'de, V: Visitor<'de>>() -> Option<&'static Schema> {
    let name = type_name::<V::Value>();
    let is = |home: &'static str, end: &str| {
        name.starts_with(home) && name.ends_with(end) && type_name::<V>().contains(home)
    };
    if is("rust_decimal::", "::Decimal") {
        Some(&Schema::Decimal)
    } else if is("chrono::", "::FixedOffset>") || is("jiff::", "::Timestamp") {
        Some(&Schema::Timestamp)
    } else if is("chrono::", "::NaiveDate") || is("jiff::", "::Date") {
        Some(&Schema::Date)
    } else if is("chrono::", "::NaiveDateTime") || is("jiff::", "::DateTime") {
        Some(&Schema::LocalDateTime)
    } else if is("uuid::", "::Uuid") {
        Some(&Schema::Uuid)
    } else if is("serde_json::", "::Value") {
        Some(&Schema::Json)
    } else {
        None
    }
}

/// The schema of a field of type `T` that has `#[record(with = ..)]`, which names `stated`. That may
/// leave out an `Option` or a `Vec` around the value. `by_own_serde` is false if a function writes it.
pub fn stated_for<T>(stated: Schema, by_own_serde: bool) -> Schema {
    fn refined(name: &str, stated: Schema, by_own_serde: bool) -> Schema {
        let inside = |outer: &str| name.strip_prefix(outer)?.strip_suffix('>');
        let is_whole = matches!(stated, Schema::List(_) | Schema::Bytes | Schema::Any);
        if let Some(value) = inside("core::option::Option<") {
            Schema::optional(refined(value, stated.present().clone(), by_own_serde))
        } else if !by_own_serde || is_whole {
            stated
        } else if let Some(item) = inside("alloc::vec::Vec<") {
            Schema::list(refined(item, stated, by_own_serde))
        } else if name == type_name::<serde_json::Value>() {
            Schema::Json
        } else {
            stated
        }
    }
    refined(type_name::<T>(), stated, by_own_serde)
}
