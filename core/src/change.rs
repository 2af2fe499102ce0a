//! A row with its sign, as sinks and users see it.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, DeserializeSeed, IgnoredAny, IntoDeserializer, MapAccess, Visitor};
use serde::ser::SerializeTuple;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::codec::derived::{Derived, register};
use crate::codec::{decode, is_of_format_1};
use crate::record::{Data, Field, Record, Schema, flattened};

/// A row that enters or leaves a result. In a file, it is the row's columns and then `_change`, which
/// is 1 or -1.
///
/// ```
/// use penstock::prelude::*;
///
/// let (session, input, output) = (Session::new()?, MemoryStream::new(), MemorySink::new());
/// let words = session.read_stream().source(input.clone()).load::<char>()?;
/// let query = stream_query! {
///     from word in words; aggregate n = count(); into output.clone(); mode Changes;
/// }
/// .start()?;
/// for word in ['a', 'b'] {
///     input.add([word]);
///     query.process_all_available()?;
/// }
/// assert_eq!(output.rows(), [Change::Insert(1), Change::Delete(1), Change::Insert(2)]);
/// # Ok::<(), BoxError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Change<T> {
    /// One copy of the row leaves the result.
    Delete(T),
    /// One copy of it enters.
    Insert(T),
}

impl<T> Change<T> {
    /// The row.
    pub fn row(&self) -> &T {
        let (Self::Delete(row) | Self::Insert(row)) = self;
        row
    }

    /// The row, without its sign.
    ///
    /// ```
    /// assert_eq!(penstock::prelude::Change::Delete(7).into_row(), 7);
    /// ```
    pub fn into_row(self) -> T {
        let (Self::Delete(row) | Self::Insert(row)) = self;
        row
    }

    /// 1 for an insertion, and -1 for a deletion.
    pub fn sign(&self) -> i64 {
        if matches!(self, Self::Insert(_)) { 1 } else { -1 }
    }

    fn signed<E: de::Error>(row: T, sign: i64) -> Result<Self, E> {
        match sign {
            1 => Ok(Self::Insert(row)),
            -1 => Ok(Self::Delete(row)),
            _ => Err(E::custom(format_args!("`_change` is {sign}, and must be 1 or -1"))),
        }
    }
}

/// Reads the changes that wait for a sink which deletes by key. In checkpoint format 1 they are plain rows.
pub fn decode_updates<T: Data>(encoded: &[u8]) -> crate::error::Result<Vec<Change<T>>> {
    match is_of_format_1(encoded) {
        true => Ok(decode::<Vec<T>>(encoded)?.into_iter().map(Change::Insert).collect()),
        false => decode(encoded),
    }
}

#[derive(Serialize)]
struct Columns<T> {
    #[serde(flatten)]
    row: T,
    _change: i64,
}

impl<T: Serialize> Serialize for Change<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Columns { row: self.row(), _change: self.sign() }.serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Change<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ChangeVisitor(PhantomData))
    }
}

/// `#[serde(flatten)]` would buffer the columns, in a form that has no 128-bit numbers.
struct ChangeVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ChangeVisitor<T> {
    type Value = Change<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a row with the column `_change`")
    }

    fn visit_map<A: MapAccess<'de>>(self, all: A) -> Result<Change<T>, A::Error> {
        let mut columns = RowColumns { all, sign: None };
        let row = T::deserialize(MapAccessDeserializer::new(&mut columns))?;
        // An enum reads only its first column.
        while columns.sign.is_none() && columns.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {}
        Change::signed(row, columns.sign.ok_or_else(|| de::Error::missing_field("_change"))?)
    }
}

/// Gives the columns of a change other than its sign, which it keeps.
struct RowColumns<A> {
    all: A,
    sign: Option<i64>,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for RowColumns<A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        while let Some(name) = self.all.next_key::<String>()? {
            if name != "_change" {
                return seed.deserialize(name.into_deserializer()).map(Some);
            }
            self.sign = Some(self.all.next_value()?);
        }
        Ok(None)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.all.next_value_seed(seed)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Record> Record for Change<T> {
    fn schema() -> Schema {
        register::<Self>();
        match T::schema() {
            Schema::Any => Schema::Any,
            row => {
                Schema::Struct([flattened(row), vec![Field::new("_change", Schema::I64)]].concat())
            }
        }
    }
}

/// In a checkpoint it is a pair, since any row can be stored and only a struct can be flattened.
impl<T: Data> Derived for Change<T> {
    const SERIALIZES_AS_DERIVED: bool = false;

    fn is_possible() -> bool {
        true
    }

    fn register_fields() {}

    fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut pair = serializer.serialize_tuple(2)?;
        pair.serialize_element(self.row())?;
        pair.serialize_element(&self.sign())?;
        pair.end()
    }

    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (row, sign) = <(T, i64)>::deserialize(deserializer)?;
        Self::signed(row, sign)
    }
}
