//! The rules of `docs/architecture.md` on what may use what, checked on the sources.

mod cycles;
mod rules;
mod sources;
