//! Small helpers that the macros' output calls.

use std::any::TypeId;

use crate::aggregate::{Arg, Argument, Number};
use crate::codec::Key;
use crate::dataset::Dataset;
use crate::error::{BoxError, Error, ErrorKind};
use crate::record::{Data, Text};
use crate::rules::Decoy;
use crate::time::{FromInstant, Timestamp};

/// Nothing implements it.
pub trait Never {}

/// Declares a trait that holds where a bound does, for a function that gives its argument back.
///
/// The macro calls that function at the user's own expression. With two impls to choose from,
/// rustc cannot tell the type of a refused value, and so has nothing to say of later steps.
macro_rules! check {
    ($(#[$words:meta])+ $check:ident: $bound:path) => {
        $(#[$words])+
        pub trait $check<Which> {
            /// `V`.
            type Same<V>;

            /// The value.
            fn same<V>(value: V) -> Self::Same<V>;
        }

        check!(@impl $check<()>: $bound);
        check!(@impl $check<Decoy>: Never);
    };
    (@impl $check:path: $bound:path) => {
        #[diagnostic::do_not_recommend]
        impl<T: $bound + ?Sized> $check for T {
            type Same<V> = V;

            #[inline]
            fn same<V>(value: V) -> V {
                value
            }
        }
    };
}

check! {
    /// It is a [`Key`].
    #[diagnostic::on_unimplemented(
        message = "`{Self}` cannot be a key",
        label = "rows cannot be grouped, joined or deduplicated by this",
        note = "a float is not a key, because rounding splits values that look equal: use a decimal, or an integer such as `(x * 100.0).round() as i64`",
        note = "the types of uuid, rust_decimal, chrono and jiff need the cargo feature of that name",
        note = "your own type needs `#[derive(Record)]` and fields that are all keys; wrap another crate's in `AsKey(..)`"
    )]
    IsKey: Key
}

check! {
    /// It is an [`Argument`].
    #[diagnostic::on_unimplemented(
        message = "`{Self}` cannot be aggregated",
        label = "an aggregator cannot take this",
        note = "the types of uuid, rust_decimal, chrono and jiff need the cargo feature of that name",
        note = "for your own type add `#[derive(Record)]`; wrap another crate's in `AsKey(..)`"
    )]
    IsArgument: Argument
}

check! {
    /// It is a [`Number`].
    #[diagnostic::on_unimplemented(
        message = "`{Self}` is not a number",
        label = "this aggregator takes integers, floats and decimals",
        note = "`Decimal` needs the cargo feature `rust_decimal`, and a newtype around a number `#[record(number)]`",
        note = "convert it, as with `text.parse::<i64>()?`, or use `count`, `min`, `max` or `collect`"
    )]
    IsNumber: Number
}

check! {
    /// Its values can be compared.
    #[diagnostic::on_unimplemented(
        message = "`{Self}` has no order",
        label = "rows cannot be ranked by this",
        note = "rank by one of its fields, as in `max_by(row, row.score)`, or derive `PartialOrd`"
    )]
    IsOrdered: PartialOrd
}

check! {
    /// It is [`Data`].
    #[diagnostic::on_unimplemented(
        message = "`{Self}` cannot be a row or part of one",
        label = "a row is copied, sent to other workers and stored",
        note = "it must own its data, and have `#[derive(Clone, Serialize, Deserialize)]`"
    )]
    IsRow: Data
}

/// Checks one part of a key.
#[inline]
pub fn key<T: IsKey<Which> + ?Sized, Which>(key: &T) -> T::Same<&T> {
    T::same(key)
}

/// Checks the argument of an aggregator.
#[inline]
pub fn argument<T: IsArgument<Which> + ?Sized, Which>(argument: &T) -> T::Same<&T> {
    T::same(argument)
}

/// Checks the argument of a numeric aggregator.
#[inline]
pub fn number<T: IsNumber<Which>, Which, P>(number: Arg<T, P>) -> T::Same<Arg<T, P>> {
    T::same(number)
}

/// Checks the argument of an aggregator that compares.
#[inline]
pub fn ordered<T: IsOrdered<Which>, Which, P>(measure: Arg<T, P>) -> T::Same<Arg<T, P>> {
    T::same(measure)
}

/// Checks what rows are sorted by.
#[inline]
pub fn sort_key<T: IsOrdered<Which>, Which>(key: T) -> T::Same<T> {
    T::same(key)
}

/// Checks a row, or a value that crosses a step.
#[inline]
pub fn row<T: IsRow<Which>, Which>(row: T) -> T::Same<T> {
    T::same(row)
}

/// An instant as an event time.
#[inline]
pub fn event_time<I>(instant: &I) -> Timestamp
where
    Timestamp: FromInstant<I>,
{
    Timestamp::from_instant(instant)
}

/// The zone of a calendar window, as a row gives it.
pub fn zone<Z: AsRef<str> + ?Sized>(name: &Z) -> Text {
    name.as_ref().into()
}

/// Checks a type that derives `Record`.
pub fn row_type<T: IsRow<Which>, Which>() {}

/// A method call needs its receiver's type. Where an earlier error has left that unknown, rustc
/// gives up on the value in silence, whereas [`Carry`] would have it guess at a reference.
pub trait Typed: Sized {
    /// The value itself.
    #[inline]
    fn __typed(self) -> Self {
        self
    }
}

impl<T> Typed for T {}

/// Makes a name's value owned, so that it can cross a step: `Carry(x).carry()` copies what a
/// reference points to, by the inherent method, and moves anything else, by the trait's.
pub struct Carry<T>(pub T);

impl<T: ToOwned + ?Sized> Carry<&T> {
    /// A copy of what it points to.
    #[inline]
    pub fn carry(self) -> T::Owned {
        self.0.to_owned()
    }
}

/// See [`Carry`].
pub trait CarryOwned<T> {
    /// The value itself.
    fn carry(self) -> T;
}

impl<T> CarryOwned<T> for Carry<T> {
    #[inline]
    fn carry(self) -> T {
        self.0
    }
}

/// Binds a name of a borrowed row: `View(x).view()` is a copy if that is free, and else the reference.
pub struct View<'a, T>(pub &'a T);

impl<T: Copy> View<'_, T> {
    /// A copy.
    #[inline]
    pub fn view(self) -> T {
        *self.0
    }
}

/// See [`View`].
pub trait ViewBorrowed<'a, T> {
    /// The reference.
    fn view(self) -> &'a T;
}

impl<'a, T> ViewBorrowed<'a, T> for View<'a, T> {
    #[inline]
    fn view(self) -> &'a T {
        self.0
    }
}

/// Shadows a name that a step has dropped, so that it cannot be taken for an outer variable.
pub struct NotInScopeAfterThisStep;

/// Whether `T` is a string type that takes any text, and is free when it is empty.
pub fn is_plain_text<T: 'static>() -> bool {
    [
        TypeId::of::<String>(),
        TypeId::of::<Text>(),
        TypeId::of::<Option<String>>(),
        TypeId::of::<Option<Text>>(),
    ]
    .contains(&TypeId::of::<T>())
}

/// Tells which fields a query reads of a dataset's rows. Behind `Deref`, a name may stand for any of
/// them: `Reads(&rows).only(..)` gives `None` then, by the inherent method, and else the trait's.
pub struct Reads<'a, T, S>(pub &'a Dataset<T, S>);

impl<T: std::ops::Deref, S> Reads<'_, T, S> {
    /// The fields are not known.
    pub fn only<'f>(self, _: &'f [&'f str]) -> Option<&'f [&'f str]> {
        None
    }
}

/// See [`Reads`].
pub trait ReadsOwnFields: Sized {
    /// The fields.
    fn only<'f>(self, fields: &'f [&'f str]) -> Option<&'f [&'f str]> {
        Some(fields)
    }
}

impl<T, S> ReadsOwnFields for Reads<'_, T, S> {}

/// [`Dataset::using_only`], if the fields are known.
pub fn using_only<T, S>(fields: Option<&[&str]>, rows: Dataset<T, S>) -> Dataset<T, S> {
    fields.into_iter().fold(rows, Dataset::using_only)
}

/// What the body of a fused closure ends in.
pub const DONE: Result<(), BoxError> = Ok(());

/// What a step stores of a row when no later clause reads any of it. It is read from any value,
/// since the query may have stored more before an edit.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Nothing;

impl<'de> serde::Deserialize<'de> for Nothing {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> std::result::Result<Self, D::Error> {
        serde::de::IgnoredAny::deserialize(input).map(|_| Self)
    }
}

/// The error for a stored key whose variant the enum no longer has.
pub fn unknown_variant(name: &str) -> Error {
    Error::new(ErrorKind::Query, format!("a saved key has the unknown variant `{name}`"))
}

/// Explains rustc's "no field on type `impl Record`", which cannot be reworded.
///
/// `(&&&Rows(..)).has_fields()` takes the first of three traits that fits, and the second warns.
pub mod fields {
    use crate::dataset::Dataset;
    use crate::record::{HasFields, Record};

    /// The rows whose fields a query reads.
    pub struct Rows<'a, T, S>(pub &'a Dataset<T, S>);

    /// They are a record whose type is known.
    pub trait Named {
        /// Does nothing.
        fn has_fields(&self) {}
    }

    impl<T: HasFields, S> Named for &&Rows<'_, T, S> {}

    /// They are known only to be a record.
    pub trait Opaque {
        /// Does nothing.
        #[deprecated = "a function that returns `impl Record` hides its fields. To read them, declare a struct with `#[derive(Record)]`, end that function's query with `select YourStruct { .. }`, and return `Dataset<YourStruct, ..>`"]
        fn has_fields(&self) {}
    }

    impl<T: Record, S> Opaque for &Rows<'_, T, S> {}

    /// They are no record.
    pub trait Other {
        /// Does nothing.
        fn has_fields(&self) {}
    }

    impl<T, S> Other for Rows<'_, T, S> {}
}
