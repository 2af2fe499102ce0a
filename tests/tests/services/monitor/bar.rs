//! The progress bar. The test runs itself again, on a terminal that `script` makes and off it.

use std::process::{Command, Stdio};

use penstock::prelude::*;

const SHOW: &str = "PENSTOCK_TEST_BAR";

fn read_a_backlog(show: bool) {
    let folder = tempfile::tempdir().unwrap();
    for name in ["a", "b", "c", "d", "e"] {
        std::fs::write(folder.path().join(name), "some text\n".repeat(1000)).unwrap();
    }
    let session = Session::builder().workers(1).progress_bar(show).build().unwrap();
    let files = Files::text(folder.path()).max_files_per_trigger(1);
    let writer = session.read_stream().source(files).load::<String>().unwrap().write_stream();
    let writer = writer.format("noop").query_name("old\u{7}logs").trigger(Trigger::available_now());
    writer.start().unwrap().await_termination().unwrap();
    eprintln!("finished");
}

#[test]
fn a_backlog_has_a_bar_only_if_asked_for_and_on_a_terminal() {
    if let Ok(show) = std::env::var(SHOW) {
        return read_a_backlog(show == "true");
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let printed = |launcher: &[&str], show: bool| {
        let mut command = Command::new(launcher[0]);
        command.args(&launcher[1..]).arg(format!("\"$PROGRAM\" {test} --exact --nocapture"));
        command.env("PROGRAM", std::env::current_exe().unwrap()).env(SHOW, show.to_string());
        let output = command.env("TERM", "xterm").stdin(Stdio::null()).output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success() && printed.contains("finished"), "{printed}");
        printed
    };
    let terminal = ["script", "--quiet", "--return", "/dev/null", "--command"];
    let shown = printed(&terminal, true);
    for part in ["old logs", " 25% 2,000 rows read", " 75% 4,000 rows read"] {
        assert!(shown.contains(part), "{part} is not in {shown:?}");
    }
    let (_, after_last_bar) = shown.rsplit_once("rows read").unwrap();
    assert!(after_last_bar.contains("\u{1b}[2K"), "it is not erased: {after_last_bar:?}");
    for hidden in [printed(&terminal, false), printed(&["sh", "-c"], true)] {
        assert!(!hidden.contains("rows read"), "{hidden:?}");
    }
}
