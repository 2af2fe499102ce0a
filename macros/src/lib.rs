//! The macros of `penstock`. Depend on that crate, which re-exports them.
//!
//! They check syntax, names and literals. Every rule about streams is a trait in `penstock-core`.

mod query;
mod record;

use proc_macro::TokenStream;

/// Gives a struct or an enum a schema, so that it can be read from and written to files and tables.
///
/// The type also needs `Clone`, `Serialize` and `Deserialize`. Columns follow serde's `rename`,
/// `rename_all`, `flatten`, `skip` and `transparent`. It can be an aggregator's argument, and it is
/// a key if all its fields are. The trait of the same name has an example.
///
/// | attribute | on | meaning |
/// |---|---|---|
/// | `#[record(with = String)]` | a field, or the type | serde writes it as it writes this type: the way in for another crate's types, such as `PathBuf` |
/// | `#[record(number)]` | a struct of one number | it can be summed and averaged, and its sum is of its own type |
/// | `#[record(crate = some::path)]` | the type | the path of `penstock`, where another crate re-exports it; a rename in `Cargo.toml` needs none |
#[proc_macro_derive(Record, attributes(record, serde))]
pub fn derive_record(input: TokenStream) -> TokenStream {
    record::derive(&syn::parse_macro_input!(input)).into()
}

/// Takes the path of the `penstock` crate, a `;`, and the clauses.
#[doc(hidden)]
#[proc_macro]
pub fn stream_query(input: TokenStream) -> TokenStream {
    query::expand(input.into()).into()
}
