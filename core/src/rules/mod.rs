//! What does not compile, and why.
//!
//! Each rule is a trait with its own message. rustc reports the innermost unmet bound, so the
//! traits that users' calls name only route to the rule that applies. A rule that can also be
//! broken by a run-time string keeps its words in a constant, for `start()` to use.
//!
//! Three habits of rustc shape the impls, and `tests/ui` shows when one is forgotten:
//!
//! - Where the inner bound is on the same type as the outer one, it prints the outer one's default
//!   words. So a rule is always on another type than the trait that routes to it.
//! - It quotes the impls of the routing trait, unless they are for a type parameter.
//! - Where one impl alone could match, it takes that one, and reports mismatched types. A second
//!   impl, for [`Decoy`], keeps it from guessing.

/// Declares a refusal: a trait that nothing implements, and the same words as a constant.
macro_rules! refusal {
    ($name:ident, $words:ident, $message:literal, $label:literal, $note:literal) => {
        #[doc = concat!("Never met: ", $message, ".")]
        #[diagnostic::on_unimplemented(message = $message, label = $label, note = $note)]
        pub trait $name: crate::sealed::Sealed {}

        const $words: &str = concat!($message, ": ", $note);
    };
    ($name:ident, $message:literal, $label:literal, $note:literal) => {
        #[doc = concat!("Never met: ", $message, ".")]
        #[diagnostic::on_unimplemented(message = $message, label = $label, note = $note)]
        pub trait $name: crate::sealed::Sealed {}
    };
}

/// Has each of the types meet a rule.
macro_rules! meet {
    ($rule:ident: $($type:ty),+) => {$(#[diagnostic::do_not_recommend] impl $rule for $type {})+};
}

markers! {
    /// No query has this type. It keeps rustc from inferring a type from a rule's only impl.
    Decoy;
}

mod as_of;
mod join;
mod mode;
mod step;
mod writer;

pub use as_of::*;
pub use join::*;
pub use mode::*;
pub use step::*;
pub use writer::*;
