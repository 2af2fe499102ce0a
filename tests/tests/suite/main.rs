//! The integration tests, in one binary so that they link once.

mod benchmarks;
mod checkpoints;
mod compile_errors;
mod conformance;
mod lifecycle;
mod operators;
mod support;
