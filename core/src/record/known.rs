//! Knows some types of other crates by their names. That needs no cargo feature, and works where no
//! schema tells of a value: in a type that is no record, or under `#[record(with = String)]`.

use std::any::type_name;

use serde::de::Visitor;

use super::schema::Schema;

/// The schema of the type that `V` reads, if `V` is the visitor that comes with that type. A
/// visitor of the user's may expect any text. For other types, this folds to a constant.
#[inline(always)]
pub fn schema_read_by<'de, V: Visitor<'de>>() -> Option<&'static Schema> {
    if reads::<V>("rust_decimal::", "::Decimal") {
        Some(&Schema::Decimal)
    } else if reads::<V>("chrono::", "::FixedOffset>") || reads::<V>("jiff::", "::Timestamp") {
        Some(&Schema::Timestamp)
    } else if reads::<V>("chrono::", "::NaiveDate") || reads::<V>("jiff::", "::Date") {
        Some(&Schema::Date)
    } else if reads::<V>("chrono::", "::NaiveDateTime") || reads::<V>("jiff::", "::DateTime") {
        Some(&Schema::LocalDateTime)
    } else if reads::<V>("uuid::", "::Uuid") {
        Some(&Schema::Uuid)
    } else if reads::<V>("serde_json::", "::Value") {
        Some(&Schema::Json)
    } else {
        None
    }
}

/// Whether `V` and its value are of the crate `home`, and the value's name has this `end`. It is asked
/// for every field of every row, and only folds to a constant if it is inlined.
#[inline(always)]
fn reads<'de, V: Visitor<'de>>(home: &str, end: &str) -> bool {
    let name = type_name::<V::Value>().as_bytes();
    // The optimizer does not fold the comparison of two long names, but it does that of two bytes.
    name.first() == home.as_bytes().first()
        && name.starts_with(home.as_bytes())
        && name.ends_with(end.as_bytes())
        && type_name::<V>().contains(home)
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
