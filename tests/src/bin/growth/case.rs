//! A case of the benchmark, and how its cost is measured.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use penstock::BoxError;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

pub type Outcome<T = ()> = Result<T, BoxError>;

pub struct Case {
    pub name: &'static str,
    /// The smaller of its two sizes.
    pub size: u64,
    /// Whether the peak memory must be about the same at both.
    pub level_memory: bool,
    /// Runs it at a size, and checks its output.
    pub run: fn(u64, &mut Meter) -> Outcome,
}

/// What one run has cost.
#[derive(Serialize, Deserialize)]
pub struct Cost {
    /// Seconds, in all threads.
    pub cpu: f64,
    pub peak_mib: f64,
    pub figures: Vec<Figure>,
}

/// A measure that a case has of its own.
#[derive(Serialize, Deserialize)]
pub struct Figure {
    value: f64,
    unit: String,
    pub limit: f64,
}

impl Figure {
    pub fn is_over(&self) -> bool {
        self.value > self.limit
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} {}", self.value, self.unit)
    }
}

/// Measures one run.
pub struct Meter {
    folder: TempDir,
    cpu_before: f64,
    figures: Vec<Figure>,
}

impl Meter {
    pub fn new() -> Outcome<Self> {
        Ok(Self { folder: tempfile::tempdir()?, cpu_before: 0.0, figures: Vec::new() })
    }

    /// A path in a folder that is deleted after the run.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Leaves out the CPU time so far, which has gone to making the input.
    pub fn start(&mut self) -> Outcome {
        cpu_seconds().map(|now| self.cpu_before = now)
    }

    /// Reports a figure, which misses its target if it is over `limit`.
    pub fn at_most(&mut self, limit: f64, unit: &str, value: f64) {
        self.figures.push(Figure { value, unit: unit.to_owned(), limit });
    }

    pub fn finish(self) -> Outcome<Cost> {
        let cpu = cpu_seconds()? - self.cpu_before;
        Ok(Cost { cpu, peak_mib: peak_mib()?, figures: self.figures })
    }
}

/// The user and system time of this process so far.
pub fn cpu_seconds() -> Outcome<f64> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    // They are the 12th and 13th fields after the program's name, which may have spaces.
    let (_, fields) = stat.rsplit_once(')').ok_or("/proc/self/stat has no name")?;
    let ticks = fields.split_whitespace().skip(11).take(2).map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? / 100.0)
}

/// The most memory that this process has had resident.
pub fn peak_mib() -> Outcome<f64> {
    Ok(number_after("/proc/self/status", "VmHWM:")? / 1024.0)
}

/// How much this process has written so far.
pub fn written_kib() -> Outcome<f64> {
    Ok(number_after("/proc/self/io", "wchar:")? / 1024.0)
}

fn number_after(file: &str, label: &str) -> Outcome<f64> {
    let text = fs::read_to_string(file)?;
    let number = text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
    Ok(number.ok_or_else(|| format!("{file} has no {label}"))?.parse()?)
}
