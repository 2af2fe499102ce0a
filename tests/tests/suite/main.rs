//! The integration tests of `cargo test`, in one binary so that they link once.

mod changes;
mod compile_errors;
mod layout;
mod lifecycle;
mod operators;
mod topic;
mod values;
