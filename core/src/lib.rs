//! The types, rules and operators behind `penstock`. Depend on that
//! crate: only what it re-exports is stable.
//!
//! Nothing here does I/O or starts a thread. A module uses only those declared above it.

/// Calls the macro with each list of type names from 16 down to one.
macro_rules! for_tuples {
    ($each:ident) => { for_tuples!($each: A B C D E F G H I J K L M N O P); };
    ($each:ident:) => {};
    ($each:ident: $first:ident $($rest:ident)*) => {
        $each!($first $($rest)*);
        for_tuples!($each: $($rest)*);
    };
}

/// Declares sealed types that have no values.
macro_rules! markers {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub enum $name {}

        impl crate::sealed::Sealed for $name {}
    )*};
}

/// Implements `Debug` for a type that holds closures or users' values, which need not have it.
macro_rules! opaque_debug {
    ($name:ident$(<$($parameter:tt),+>)? $(where $($bound:tt)+)?) => {
        impl$(<$($parameter),+>)? std::fmt::Debug for $name$(<$($parameter),+>)? $(where $($bound)+)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

mod sealed {
    pub trait Sealed {}
}

pub mod error;

pub mod time;

pub mod record;

pub mod codec;

pub mod row;

pub mod change;

pub mod shape;

pub mod rules;

pub mod chunk;

pub mod state;

pub mod connector;

pub mod window;

pub mod aggregate;

mod foreign;

pub mod operator;

pub mod plan;

pub mod dataset;

pub mod expansion;

#[doc(hidden)]
pub use inventory;
