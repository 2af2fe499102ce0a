//! What a row is.

mod digits;
mod known;
mod packed;
mod reading;
mod schema;
mod tagged;
mod text;

use std::any::TypeId;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::hash::Hash;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use digits::{Digits, MAX_PLACES, exact_decimal, with_point};
pub use known::{schema_read_by, stated_for};
pub(crate) use packed::{CAPACITY as SHORT_TEXT, Packed};
pub(crate) use reading::is_derived_visitor;
pub use reading::is_read_by_derive;
pub use schema::{Field, Schema, flattened, guarded};
pub use tagged::tagged;
pub use text::Text;

use crate::time::Timestamp;

/// A value that can be a row: it can be copied to two outputs, sent to another worker and stored.
///
/// Every owned type with `Clone`, `Serialize` and `Deserialize` has it.
pub trait Data: Clone + Send + Sync + Serialize + DeserializeOwned + 'static {}

impl<T: Clone + Send + Sync + Serialize + DeserializeOwned + 'static> Data for T {}

/// A row whose columns are known, as sources and sinks need them. Derive it.
///
/// ```
/// use penstock::prelude::*;
///
/// #[derive(Clone, Serialize, Deserialize, Record)]
/// struct Upload {
///     #[serde(rename = "user")]
///     user_id: u64,
///     #[record(with = String)]
///     path: std::path::PathBuf,
/// }
///
/// assert_eq!(Upload::schema().to_string(), "{user: u64, path: string}");
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a record",
    label = "its columns are unknown",
    note = "add `#[derive(Record)]` to your own type",
    note = "the types of uuid, rust_decimal, chrono and jiff need the cargo feature of that name: `penstock = {{ features = [\"uuid\"] }}`",
    note = "for a field of another crate's type, name what serde writes it as: `#[record(with = String)]`; in a `select`, convert it, as with `.to_string()`"
)]
pub trait Record: Data {
    /// The shape in which serde writes this type.
    fn schema() -> Schema;

    /// The Rust name and the column of each field that takes any string and keeps it as it is, so
    /// that a source may leave it empty if nothing reads it.
    #[doc(hidden)]
    fn plain_text_fields() -> Vec<(&'static str, &'static str)> {
        Vec::new()
    }

    /// The Rust name and the column of each field that serde fills from that column alone, so that
    /// a source may give it any value of its type if nothing reads it.
    #[doc(hidden)]
    fn plain_fields() -> &'static [(&'static str, &'static str)] {
        &[]
    }
}

/// A record whose fields can be named. An `impl Record` is not one.
pub trait HasFields {}

impl<T: HasFields> HasFields for Box<T> {}
impl<T: HasFields> HasFields for Arc<T> {}

/// `Vec<Sale>` for `alloc::vec::Vec<shop::Sale>`.
pub fn without_paths(name: &str) -> String {
    let is_in_path = |c: char| c.is_alphanumeric() || "_:{}".contains(c);
    let parts = name.split_inclusive(|c| !is_in_path(c));
    parts.map(|part| part.rsplit("::").next().unwrap_or(part)).collect()
}

macro_rules! scalars {
    ($($type:ty => $schema:ident),* $(,)?) => {$(
        #[diagnostic::do_not_recommend]
        impl Record for $type {
            fn schema() -> Schema {
                Schema::$schema
            }
        }
    )*};
}

scalars! {
    () => Unit, bool => Bool, char => String, String => String, Text => String,
    i8 => I8, i16 => I16, i32 => I32, i64 => I64, i128 => I128, isize => I64,
    u8 => U8, u16 => U16, u32 => U32, u64 => U64, u128 => U128, usize => U64,
    f32 => F32, f64 => F64, Timestamp => Timestamp, Box<str> => String, Arc<str> => String,
    std::net::IpAddr => String, std::net::Ipv4Addr => String, std::net::Ipv6Addr => String,
}

macro_rules! containers {
    ($([$($generics:tt)*] $type:ty => $schema:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Record for $type {
            fn schema() -> Schema {
                $schema
            }
        }
    )*};
}

containers! {
    [T: Record] Option<T> => Schema::optional(T::schema());
    [T: Record] Box<T> => T::schema();
    [T: Record] Arc<T> => T::schema();
    [T: Record] Vec<T> => if TypeId::of::<T>() == TypeId::of::<u8>() { Schema::Bytes } else { Schema::list(T::schema()) };
    [T: Record] VecDeque<T> => Schema::list(T::schema());
    [T: Record + Ord] BTreeSet<T> => Schema::list(T::schema());
    [T: Record + Eq + Hash] HashSet<T> => Schema::list(T::schema());
    [K: Record + Ord, V: Record] BTreeMap<K, V> => Schema::map(K::schema(), V::schema());
    [K: Record + Eq + Hash, V: Record] HashMap<K, V> => Schema::map(K::schema(), V::schema());
    [] std::time::Duration => Schema::record([("secs", Schema::U64), ("nanos", Schema::U32)]);
}

macro_rules! tuple {
    ($($name:ident)+) => {
        containers!([$($name: Record),+] ($($name,)+) => Schema::Tuple(vec![$($name::schema()),+]););
    };
}

for_tuples!(tuple);
