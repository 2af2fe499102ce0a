//! Runs the example programs as a user would.

mod nexmark;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

fn output_of(program: &str) -> Vec<String> {
    let output = Command::new(program).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
}

#[test]
fn word_count_prints_the_totals_so_far() {
    let (server, temporary) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let mut program = Command::new(env!("CARGO_BIN_EXE_word_count"))
        .arg(server.local_addr().unwrap().to_string())
        .env("TMPDIR", temporary.path())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut connection, _) = server.accept().unwrap();
    let mut lines = BufReader::new(program.stdout.take().unwrap()).lines().map(Result::unwrap);
    let tables = ["to be or\n", "not to be\n"].map(|text| {
        connection.write_all(text.as_bytes()).unwrap();
        let table = lines.by_ref().take_while(|line| !line.is_empty());
        table
            .filter(|line| line.starts_with('|'))
            .map(|row| row.replace(' ', ""))
            .collect::<String>()
    });
    program.kill().unwrap();
    program.wait().unwrap();
    assert_eq!(tables, ["|word|count||be|1||or|1||to|1|", "|word|count||be|2||to|2||not|1||or|1|"]);
}

#[test]
fn fraud_alert_flags_only_the_quick_spend_after_a_probe() {
    let alerts = output_of(env!("CARGO_BIN_EXE_fraud_alert"));
    assert_eq!(alerts, ["ALERT: alice spent $900 20s after a probe"]);
}

#[test]
fn service_answers_each_request_and_streams_the_totals() {
    let lines = output_of(env!("CARGO_BIN_EXE_service"));
    let last = |start: &str| lines.iter().rfind(|line| line.starts_with(start)).unwrap();
    assert_eq!(lines.iter().filter(|line| line.starts_with("accepted")).count(), 3);
    assert_eq!([last("tea"), last("coffee")], ["tea: 5 sold", "coffee: 1 sold"]);
}

#[test]
fn leaderboard_takes_back_what_is_corrected() {
    let expected = [
        "After five games:",
        "  1. bo has 160",
        "  2. cy has 150",
        "  3. ada has 120",
        "  players with 100 to 199: 3",
        "After two corrections:",
        "  1. ada has 120",
        "  2. bo has 97",
        "  3. di has 40",
        "  players with 100 to 199: 1",
    ];
    assert_eq!(output_of(env!("CARGO_BIN_EXE_leaderboard")), expected);
}
