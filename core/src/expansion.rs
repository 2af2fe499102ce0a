//! Small helpers that the macros' output calls.

use std::any::TypeId;

use crate::error::{BoxError, Error, ErrorKind};
use crate::record::Text;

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

/// What the body of a fused closure ends in.
pub const DONE: Result<(), BoxError> = Ok(());

/// The error for a stored key whose variant the enum no longer has.
pub fn unknown_variant(name: &str) -> Error {
    Error::new(ErrorKind::Query, format!("a saved key has the unknown variant `{name}`"))
}
