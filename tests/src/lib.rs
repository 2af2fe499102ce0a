//! What the programs and the tests share.

pub mod checks;
pub mod every_type;
pub mod fleet;
pub mod golden;
pub mod legality;
pub mod logs;
pub mod outages;
pub mod pairs;
pub mod recorder;
pub mod relay;
pub mod replay;

use std::process::ExitCode;

/// Ends a program with its error, if it has one.
pub fn exit(outcome: Result<(), penstock::BoxError>) -> ExitCode {
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
