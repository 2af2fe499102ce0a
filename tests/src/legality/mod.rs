//! Asks the real compiler whether chains of steps are legal. Each case is one line of a generated
//! program, so an error's line says which case it refuses.

mod source;

use std::fs;
use std::path::Path;
use std::process::Command;

use penstock::BoxError;
use serde::Deserialize;

/// How many cases go into one program.
const BATCH: usize = 1_250;

/// Penstock's own messages that a case can meet. Any other error is a fault of this program's.
const REFUSALS: [&str; 24] = [
    "append mode cannot emit a window without a watermark",
    "append mode cannot emit a running total, which is never final",
    "complete mode needs an aggregate",
    "update mode cannot emit session windows",
    "a stateful step can follow an aggregate only in append or changes mode",
    "complete mode cannot emit a union with an aggregate's rows",
    "`order by` needs complete mode",
    "update mode cannot have a `limit`",
    "complete mode cannot emit a join of two streams",
    "an outer or anti join of two streams needs append or changes mode",
    "this stream already has a watermark",
    "`distinct .. within` needs a watermark",
    "event-time timers need a watermark",
    "a stream cannot be sorted unless it is aggregated",
    "a stream and a table cannot be merged by `union`",
    "a join with a stream cannot keep the unmatched rows of a table",
    "this output mode cannot take a row back",
    "an outer, semi or anti join of two streams needs a watermark on both",
    "the continuous trigger cannot run a stateful query",
    "the real-time trigger cannot run a `limit`",
    "complete mode needs a micro-batch trigger",
    "this sink takes only append mode",
    "this sink does not take complete mode",
    "this sink needs a micro-batch trigger",
];

/// A source stream, then `steps`, then a sink. `tests/data/README.md` defines the steps.
#[derive(Clone, Debug, Deserialize)]
pub struct Case {
    /// Names the case.
    pub id: serde_json::Value,
    /// The steps' names.
    pub steps: Vec<String>,
    /// `append`, `update` or `complete`.
    pub mode: String,
    /// `micro_batch`, `continuous` or `real_time`.
    pub trigger: String,
}

/// Reads a case from each line that is not blank.
pub fn parse_cases(text: &str) -> Result<Vec<Case>, BoxError> {
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    lines
        .map(|(number, line)| {
            serde_json::from_str(line).map_err(|error| format!("line {number}: {error}").into())
        })
        .collect()
}

#[derive(Deserialize)]
struct Line {
    reason: String,
    target: Option<Target>,
    message: Option<Diagnostic>,
}

#[derive(Deserialize)]
struct Target {
    name: String,
}

#[derive(Deserialize)]
struct Diagnostic {
    level: String,
    message: String,
    rendered: Option<String>,
    spans: Vec<Span>,
}

#[derive(Deserialize)]
struct Span {
    is_primary: bool,
    line_start: usize,
}

fn write_crate(folder: &Path, workspace: &Path, cases: &[Case]) -> Result<(), BoxError> {
    let engine = serde_json::to_string(&workspace.join("engine"))?;
    let manifest = format!(
        "[package]\nname = \"cases\"\nedition = \"2024\"\n[workspace]\n[dependencies]\npenstock.path = {engine}\nserde = \"1\"\n"
    );
    fs::create_dir_all(folder.join("src/bin"))?;
    fs::write(folder.join("Cargo.toml"), manifest)?;
    for shared in ["Cargo.lock", "rust-toolchain.toml"] {
        fs::copy(workspace.join(shared), folder.join(shared))?;
    }
    for (batch, cases) in cases.chunks(BATCH).enumerate() {
        let lines = cases.iter().enumerate().map(|(at, case)| {
            source::function(at, case).map_err(|error| format!("case {}: {error}", case.id))
        });
        let program = lines.collect::<Result<String, _>>()? + source::SUPPORT;
        fs::write(folder.join(format!("src/bin/batch{batch}.rs")), program)?;
    }
    Ok(())
}

/// For each case, the first message with which the compiler refuses it, if it does.
pub fn refusals(cases: &[Case]) -> Result<Vec<Option<String>>, BoxError> {
    let mut refusals = vec![None; cases.len()];
    if cases.is_empty() {
        return Ok(refusals);
    }
    let (folder, workspace) =
        (tempfile::tempdir()?, Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize()?);
    write_crate(folder.path(), &workspace, cases)?;
    // The libraries are checked once, into a folder beside this program.
    let target = std::env::current_exe()?.with_file_name("legality-target");
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo
        .args([
            "check",
            "--offline",
            "--bins",
            "--keep-going",
            "--message-format=json",
            "--target-dir",
        ])
        .arg(target);
    let output = cargo
        .env("CARGO_INCREMENTAL", "0")
        .current_dir(&folder)
        .output()
        .map_err(|error| format!("cannot run cargo: {error}"))?;

    let mut checked = vec![false; cases.len().div_ceil(BATCH)];
    for line in output.stdout.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
        let Line { reason, target, message } = serde_json::from_slice(line)?;
        let batch =
            target.and_then(|target| target.name.strip_prefix("batch")?.parse::<usize>().ok());
        if let (Some(batch), "compiler-artifact") = (batch, &*reason) {
            checked[batch] = true;
        }
        let Some(error) = message.filter(|message| message.level.starts_with("error")) else {
            continue;
        };
        let line = error
            .spans
            .iter()
            .find(|span| span.is_primary)
            .map(|span| span.line_start - 1)
            .filter(|line| *line < BATCH);
        match batch
            .zip(line)
            .and_then(|(batch, line)| Some((batch, refusals.get_mut(batch * BATCH + line)?)))
        {
            Some((batch, refusal)) if REFUSALS.contains(&&*error.message) => {
                refusal.get_or_insert(error.message);
                checked[batch] = true;
            }
            _ if error.message.starts_with("aborting due to") => {}
            _ => {
                return Err(format!(
                    "an error that is not one of Penstock's refusals:\n{}",
                    error.rendered.unwrap_or(error.message)
                )
                .into());
            }
        }
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    // A compiler that dies half way has refused only some of what it should.
    if checked.contains(&false) || stderr.contains("process didn't exit successfully") {
        return Err(format!("the compiler did not check every case:\n{stderr}").into());
    }
    Ok(refusals)
}
