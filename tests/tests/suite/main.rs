//! The integration tests, in one binary so that they link once.

mod benchmarks;
mod changes;
mod checkpoints;
mod cluster;
mod compile_errors;
mod conformance;
mod files;
mod layout;
mod lifecycle;
mod operators;
mod support;
mod values;
