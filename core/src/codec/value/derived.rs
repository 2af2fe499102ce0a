//! The derived form of a record: what serde would write if the type had no serde attributes.
//!
//! A row may be any serde type, with records anywhere inside it, so no bound can say that a value
//! is a record. The derive therefore registers each record that has attributes under its type's id,
//! and the encoder and the decoder look up every value that serde hands them.
//!
//! Serde does not promise that those values are `'static`, which `Any` would need. So the encoder
//! and the decoder each have one `unsafe` cast. Those are what makes a record come back equal from a
//! tuple, a list, an aggregate or a processor's state, and not only where it is the whole row.

use std::any::type_name;
use std::cmp::Reverse;
use std::sync::Arc;

use serde::{Deserializer, Serializer};

use super::de::{RecordType, register_reader};
use super::encode::encode_by_serde;
pub use super::registry::Root;
use super::ser::{has_writer, register_writer};
use crate::codec::hash_key;
use crate::record::Data;

/// A record that has serde attributes. The derive implements it.
pub trait Derived: Data {
    /// Whether its `Serialize` writes each field as it is, so that [`Derived::read`] reads that too.
    const SERIALIZES_AS_DERIVED: bool;

    /// Whether each field has a way to be written. If not, the record is left to serde.
    fn is_possible() -> bool;

    /// Registers the records in those of its fields that its schema does not describe.
    fn register_fields();

    /// Writes the derived form.
    fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error>;

    /// Reads it.
    fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error>;
}

/// Has `R` stored in its derived form from now on.
pub fn register<R: Derived>() {
    // The writer of `R` itself is added last, so whoever finds it finds all the others. It is there
    // before the fields are registered, which ends the recursion for a record that contains itself.
    if !has_writer::<R>() && R::is_possible() {
        register_in::<R, Box<R>>();
        register_in::<R, Arc<R>>();
        register_in::<R, Reverse<R>>();
        register_in::<R, R>();
        R::register_fields();
    }
}

/// A record, or a wrapper that calls the record's own `Serialize` and `Deserialize` directly. The
/// codec sees only the wrapper's type then, so that is registered too.
trait Holds<R>: 'static {
    fn around(record: R) -> Self;
    fn record(&self) -> &R;
}

macro_rules! holders {
    ($($holder:ty: $around:expr, |$held:ident| $record:expr;)*) => {$(
        impl<R: 'static> Holds<R> for $holder {
            fn around(record: R) -> Self {
                $around(record)
            }

            fn record(&self) -> &R {
                let $held = self;
                $record
            }
        }
    )*};
}

holders! {
    R: std::convert::identity, |held| held;
    Box<R>: Box::new, |held| held;
    Arc<R>: Arc::new, |held| held;
    Reverse<R>: Reverse, |held| &held.0;
}

fn register_in<R: Derived, H: Holds<R>>() {
    let record = RecordType {
        id: (hash_key(type_name::<R>().as_bytes()) as u32).to_le_bytes(),
        serializes_as_derived: R::SERIALIZES_AS_DERIVED,
        convert: |input| {
            let mut bytes = Vec::new();
            encode_by_serde(&R::read(input)?, &mut bytes)?;
            Ok(bytes)
        },
    };
    // Sequences and maps hand over their items by reference, and an `Option` reads its content
    // without showing the decoder its type. So `&H` has a writer, and `Option<H>` a reader.
    register_reader::<Option<H>>(record, |input| Ok(Some(H::around(R::read(input)?))));
    register_reader::<H>(record, |input| Ok(H::around(R::read(input)?)));
    register_writer::<&H>(record.id, |held, out| R::write(H::record(held), out));
    register_writer::<H>(record.id, |held, out| R::write(H::record(held), out));
}
