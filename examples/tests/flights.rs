//! Runs the `flights` program as a user does, and compares its files with what Spark computed.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Instant;

const JANUARY: &str = "flights-2013-01.csv.gz";
const FEBRUARY: &str = "flights-2013-02.csv.gz";
const HEADER: &str = "window_start,origin,airline,flights,total_delay,max_delay";

fn in_package(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn gunzip(path: &Path) -> String {
    let mut text = String::new();
    flate2::read::GzDecoder::new(fs::File::open(path).unwrap()).read_to_string(&mut text).unwrap();
    text
}

/// Spark's rows for the days before `day`. A month's last day stays open, by the delay of one day.
fn sparks_rows_before(day: &str, rows: usize) -> Vec<String> {
    let all = gunzip(&in_package("../tests/data/daily_delays.csv.gz"));
    let mut closed: Vec<_> = all.lines().skip(1).filter(|row| *row < day).map(Into::into).collect();
    assert_eq!(closed.len(), rows);
    closed.sort();
    closed
}

fn after_january() -> Vec<String> {
    sparks_rows_before("2013-01-31", 945)
}

fn after_february() -> Vec<String> {
    sparks_rows_before("2013-02-28", 945 + 887)
}

fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output
}

struct Job(tempfile::TempDir);

impl Job {
    fn on(months: &[&str]) -> Self {
        let job = Self(tempfile::tempdir().unwrap());
        fs::create_dir(job.path("in")).unwrap();
        months.iter().chain(&["airlines.csv"]).for_each(|name| job.deliver(name));
        job
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn deliver(&self, name: &str) {
        fs::copy(in_package("data").join(name), self.path("in").join(name)).unwrap();
    }

    fn command(&self, workers: usize) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_flights"));
        command.args(["in", "out", "checkpoint"].map(|name| self.path(name)));
        command.env("PENSTOCK_WORKERS", workers.to_string());
        command
    }

    /// The rows that a plain reader of the output folder sees.
    fn written(&self) -> Vec<String> {
        let mut rows = Vec::new();
        for entry in fs::read_dir(self.path("out")).into_iter().flatten().map(Result::unwrap) {
            if !entry.file_name().to_string_lossy().starts_with('.') {
                let text = fs::read_to_string(entry.path()).unwrap();
                assert!(text.ends_with('\n'), "{:?} is cut short", entry.path());
                assert_eq!(text.lines().next(), Some(HEADER));
                rows.extend(text.lines().skip(1).map(String::from));
            }
        }
        rows.sort();
        rows
    }
}

#[test]
fn equals_spark_on_any_number_of_workers() {
    for workers in [1, 2, 5] {
        let job = Job::on(&[JANUARY, FEBRUARY]);
        succeed(&mut job.command(workers));
        assert_eq!(job.written(), after_february(), "{workers} workers");
    }
}

#[test]
fn carries_on_month_by_month() {
    let job = Job::on(&[]);
    succeed(&mut job.command(2));
    assert_eq!(job.written(), [""; 0]);

    job.deliver(JANUARY);
    succeed(&mut job.command(5));
    assert_eq!(job.written(), after_january());

    job.deliver(FEBRUARY);
    for workers in [1, 2] {
        succeed(&mut job.command(workers));
        assert_eq!(job.written(), after_february());
    }
}

#[test]
fn moves_between_one_process_and_several() {
    let (job, first_port) = (Job::on(&[]), 15_000 + std::process::id() % 1000 * 3);
    let run = |processes: u32| {
        let peers: Vec<_> =
            (0..processes).map(|at| format!("127.0.0.1:{}", first_port + at)).collect();
        let start = |at: u32| {
            let settings = [
                ("PEERS", peers.join(",")),
                ("PROCESS", at.to_string()),
                ("SECRET", "known to the test alone".into()),
            ];
            let settings = settings.map(|(name, value)| (format!("PENSTOCK_{name}"), value));
            job.command(2).envs(settings).spawn().unwrap()
        };
        let all: Vec<_> = (0..processes).map(start).collect();
        all.into_iter().for_each(|mut process| assert!(process.wait().unwrap().success()));
    };
    run(1);
    job.deliver(JANUARY);
    run(3);
    assert_eq!(job.written(), after_january());
    job.deliver(FEBRUARY);
    run(2);
    assert_eq!(job.written(), after_february());
}

#[test]
fn survives_being_killed_at_random_moments() {
    let seed = std::env::var("PENSTOCK_SEED").map_or(2013, |seed| seed.parse().unwrap());
    println!("PENSTOCK_SEED={seed}");
    let (mut rng, expected) = (fastrand::Rng::with_seed(seed), after_february());
    let start = Instant::now();
    succeed(&mut Job::on(&[JANUARY, FEBRUARY]).command(2));
    let whole_run = start.elapsed();

    for _ in 0..2 {
        let job = Job::on(&[JANUARY, FEBRUARY]);
        for _ in 0..4 {
            let mut run = job.command(rng.usize(1..=5)).stderr(Stdio::null()).spawn().unwrap();
            // The length of this sleep is the random moment.
            std::thread::sleep(whole_run.mul_f64(rng.f64() * 0.7));
            run.kill().unwrap();
            let status = run.wait().unwrap();
            assert!(status.success() || status.code().is_none(), "{status}");
            let written = job.written();
            assert!(written.is_sorted_by(|a, b| a < b), "a row is repeated");
            assert!(written.iter().all(|row| expected.binary_search(row).is_ok()));
        }
        succeed(&mut job.command(3));
        assert_eq!(job.written(), expected);
    }
}

#[test]
fn a_bad_cell_is_named_and_the_job_carries_on_once_it_is_fixed() {
    let job = Job::on(&[JANUARY]);
    let (good, file) = (gunzip(&in_package("data").join(FEBRUARY)), "in/flights-2013-02.csv");
    let mut lines: Vec<Vec<_>> = good.lines().map(|line| line.split(',').collect()).collect();
    let column = lines[0].iter().position(|name| *name == "dep_delay").unwrap();
    lines[19_999][column] = "soon";
    fs::write(job.path(file), lines.iter().map(|line| line.join(",") + "\n").collect::<String>())
        .unwrap();

    let failed = job.command(2).output().unwrap();
    let error = String::from_utf8(failed.stderr).unwrap();
    assert_eq!(failed.status.code(), Some(1));
    for part in ["flights-2013-02.csv, line 20000", "`dep_delay`", "\"soon\""] {
        assert!(error.contains(part), "no {part} in: {error}");
    }
    let (written, january) = (job.written(), after_january());
    assert!(written.iter().all(|row| january.contains(row)), "February has left rows");

    fs::write(job.path(file), good).unwrap();
    succeed(&mut job.command(2));
    assert_eq!(job.written(), after_february());
}

/// The ways in which people save or type `clean`, each with its name.
fn messy_forms(clean: &str) -> Vec<(&'static str, Vec<u8>)> {
    let each_line = |change: &dyn Fn(&str) -> String| -> String {
        clean.lines().map(|line| change(line) + "\n").collect()
    };
    let (header, rows) = clean.split_once('\n').unwrap();
    let texts = [
        ("a BOM", format!("\u{feff}{clean}")),
        ("CRLF", clean.replace('\n', "\r\n")),
        ("CR", clean.replace('\n', "\r")),
        ("semicolons", clean.replace(',', ";")),
        ("tabs", clean.replace(',', "\t")),
        ("a sep= line", format!("sep=;\n{}", clean.replace(',', ";"))),
        ("a title", format!("Flights from New York, by origin\n\n{clean}")),
        ("blank and empty rows", clean.replace("0Z\n", "0Z\n\n,,,,,,,,,,,,,,,,,,\n")),
        ("another header", format!("{}\n{rows}", header.to_uppercase().replace('_', " "))),
        ("another order", each_line(&|line| line.rsplit(',').collect::<Vec<_>>().join(","))),
        ("extra columns with line breaks", each_line(&|line| format!("\"a\nnote\",{line},x"))),
        ("padded cells", clean.replace(',', " , ")),
        ("NULL", clean.replace(",NA", ",NULL")),
        ("nothing for a missing value", clean.replace(",NA", ",")),
        (
            "a space in times",
            each_line(&|line| match line.strip_suffix('Z') {
                Some(line) => format!("{} {}", &line[..line.len() - 9], &line[line.len() - 8..]),
                None => line.to_owned(),
            }),
        ),
        ("offsets", clean.replace(":00:00Z", ":30+00:30")),
        ("no last newline", clean.trim_end().to_owned()),
    ];
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms = texts.into_iter().map(|(name, text)| (name, text.into_bytes()));
    forms.chain([("UTF-16", utf16)]).collect()
}

#[test]
fn every_messy_form_of_a_month_gives_the_same_output() {
    let (clean, expected) = (gunzip(&in_package("data").join(JANUARY)), after_january());
    for (form, bytes) in messy_forms(&clean) {
        assert!(bytes != clean.as_bytes(), "the form with {form} is the clean one");
        let job = Job::on(&[]);
        fs::write(job.path("in/flights-2013-01.csv"), bytes).unwrap();
        succeed(&mut job.command(2));
        assert!(job.written() == expected, "the output differs with {form}");
    }
}

#[test]
fn without_arguments_it_prints_the_worst_days() {
    let output = succeed(&mut Command::new(env!("CARGO_BIN_EXE_flights")));
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.lines().count() < 50, "{text}");

    let january = sparks_rows_before("2013-01-31", 945);
    let rows = january.iter().map(|row| row.split(',').collect::<Vec<_>>());
    let worst = rows.max_by_key(|cells| cells[4].parse::<i64>().unwrap()).unwrap();
    let shows_worst = |line: &str| worst.iter().all(|cell| line.contains(cell));
    assert!(text.lines().any(shows_worst), "no {worst:?} in:\n{text}");
}

#[test]
fn wrong_arguments_give_the_usage() {
    let output = Command::new(env!("CARGO_BIN_EXE_flights")).arg("in").output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(output.stderr.starts_with(b"usage: flights"));
}
