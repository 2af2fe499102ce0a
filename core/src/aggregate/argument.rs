//! What an aggregator is given of a row, and whether that can be missing, which decides whether
//! its result is an `Option`.

use std::marker::PhantomData;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::codec::AsKey;
use crate::record::{Data, Text};
use crate::sealed::Sealed;
use crate::time::Timestamp;
use crate::window::Window;

/// What an aggregator can be given: a value, a reference to one, or an `Option` of either.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be aggregated",
    note = "the types of uuid, rust_decimal, chrono and jiff need the cargo feature of that name",
    note = "for your own type add `#[derive(Record)]`; wrap another crate's in `AsKey(..)`"
)]
pub trait Argument {
    /// The value, owned and without `Option`.
    type Value;
    /// Whether there always is one.
    type Presence: Presence;

    /// A copy of the value, if there is one.
    fn value(&self) -> Option<Self::Value>;

    /// The value, if there is one.
    #[inline]
    fn into_value(self) -> Option<Self::Value>
    where
        Self: Sized,
    {
        self.value()
    }
}

/// [`Always`] or [`Maybe`].
pub trait Presence: Sealed + Send + Sync + 'static {
    /// `T`, or `Option<T>`.
    type Of<T>;
    #[doc(hidden)]
    type And<P: Presence>: Presence;
    #[doc(hidden)]
    fn of<T>(value: Option<T>) -> Option<Self::Of<T>>;
}

markers! {
    /// There is a value for every row.
    Always;
    /// There may be no value.
    Maybe;
}

impl Presence for Always {
    type Of<T> = T;
    type And<P: Presence> = P;

    fn of<T>(value: Option<T>) -> Option<T> {
        value
    }
}

impl Presence for Maybe {
    type Of<T> = Option<T>;
    type And<P: Presence> = Maybe;

    fn of<T>(value: Option<T>) -> Option<Option<T>> {
        Some(value)
    }
}

macro_rules! cloned {
    ($([$($generics:tt)*] $type:ty),* $(,)?) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Argument for $type {
            type Value = Self;
            type Presence = Always;

            #[inline]
            fn value(&self) -> Option<Self> {
                Some(Clone::clone(self))
            }

            #[inline]
            fn into_value(self) -> Option<Self> {
                Some(self)
            }
        }
    )*};
}

cloned! {
    [] (), [] bool, [] char, [] String, [] Text, [] Timestamp, [] Duration, [] Window, [] f32, [] f64,
    [] i8, [] i16, [] i32, [] i64, [] i128, [] isize, [] u8, [] u16, [] u32, [] u64, [] u128, [] usize,
    [] std::net::IpAddr, [] std::net::Ipv4Addr, [] std::net::Ipv6Addr,
    [T: Data] Vec<T>, [T: Data] AsKey<T>,
}

macro_rules! tuple {
    ($($name:ident)+) => { cloned!([$($name: Clone),+] ($($name,)+)); };
}

for_tuples!(tuple);

impl Argument for str {
    type Value = String;
    type Presence = Always;

    fn value(&self) -> Option<String> {
        Some(self.to_owned())
    }
}

#[diagnostic::do_not_recommend]
impl<T: Argument + ?Sized> Argument for &T {
    type Value = T::Value;
    type Presence = T::Presence;

    #[inline]
    fn value(&self) -> Option<T::Value> {
        T::value(self)
    }
}

impl<T: Argument> Argument for Option<T> {
    type Value = T::Value;
    type Presence = Maybe;

    #[inline]
    fn value(&self) -> Option<T::Value> {
        self.as_ref()?.value()
    }

    #[inline]
    fn into_value(self) -> Option<T::Value> {
        self?.into_value()
    }
}

/// An owned copy of an [`Argument`], which can outlive the row that it was taken from.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Arg<V, P>(Option<V>, #[serde(skip)] PhantomData<fn() -> P>);

impl<V, P: Presence> Arg<V, P> {
    /// Copies an argument.
    #[inline]
    pub fn of<A: Argument<Value = V, Presence = P> + ?Sized>(argument: &A) -> Self {
        Self(argument.value(), PhantomData)
    }

    /// The pair of two arguments, which is missing if either is.
    #[inline]
    pub fn zip<W, Q: Presence>(self, other: Arg<W, Q>) -> Arg<(V, W), P::And<Q>> {
        Arg(self.0.zip(other.0), PhantomData)
    }

    /// An argument that a condition has let through, or not.
    #[inline]
    pub fn filtered(argument: Option<Self>) -> Arg<V, Maybe> {
        Arg(argument.and_then(|argument| argument.0), PhantomData)
    }
}

impl<V: Clone, P> Clone for Arg<V, P> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<V: Clone, P: Presence> Argument for Arg<V, P> {
    type Value = V;
    type Presence = P;

    #[inline]
    fn value(&self) -> Option<V> {
        self.0.clone()
    }

    #[inline]
    fn into_value(self) -> Option<V> {
        self.0
    }
}
