//! Small helpers that the macros' output calls.

use crate::error::{BoxError, Error, ErrorKind};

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

/// What the body of a fused closure ends in.
pub const DONE: Result<(), BoxError> = Ok(());

/// The error for a stored key whose variant the enum no longer has.
pub fn unknown_variant(name: &str) -> Error {
    Error::new(ErrorKind::Query, format!("a saved key has the unknown variant `{name}`"))
}
