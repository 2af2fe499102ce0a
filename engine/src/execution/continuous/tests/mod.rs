//! Tests of the machine, with no threads and no sleeping. `model` plays the rest of the run, and
//! checks the machine's guarantees at every action, so each test here checks those too.

mod model;
mod random;
mod scenarios;
