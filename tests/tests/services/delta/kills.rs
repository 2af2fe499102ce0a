//! Exactly once through SIGKILLs, while another program appends and compacts.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::rig::*;

const JOB: &str = "PENSTOCK_TEST_DELTA_JOB";
const ROWS_A_FILE: i64 = 20;

const OTHER_WRITER: &str = "
stop, theirs = threading.Event(), []
def write():
    from deltalake.exceptions import CommitFailedError
    while not stop.wait(0.1):
        try:
            sales([-1 - len(theirs)], 'theirs')
            theirs.append(-1 - len(theirs))
            if len(theirs) % 4 == 0: table().optimize.compact()
        except CommitFailedError: pass
writer = threading.Thread(target=write); writer.start()
";

/// In a child, copies the numbers of `in` to the table that `table` makes of a path, and says so.
pub fn run_as_child(table: impl FnOnce(&str) -> Delta) -> bool {
    let Ok(job) = std::env::var(JOB) else { return false };
    let (folder, path, seed): (String, String, u64) = serde_json::from_str(&job).unwrap();
    let (folder, mut rng) = (Path::new(&folder), fastrand::Rng::with_seed(seed));
    let session = Session::builder().workers(rng.usize(1..4)).build().unwrap();
    let input = Files::text(folder.join("in")).max_files_per_trigger(1);
    let table = table(&path).partition_by(["shop"]);
    let query = stream_query! {
        from line in session.read_stream().source(input).load::<String>().unwrap();
        let id = line.parse::<i64>()?;
        distinct by id;
        select Sale { id, shop: ["north", "50% south"][id as usize % 2].into() };
        into if rng.bool() { table.roll_at_bytes(2500) } else { table };
        checkpoint folder.join("c");
    };
    query.trigger(Trigger::available_now()).start().unwrap().await_termination().unwrap();
    true
}

/// Kills the `test`, as a child, so many times. It gives the rows that the table at `path` must then have.
pub fn write_through_kills(lake: &Lake, test: &str, path: &str, kills: usize) -> Vec<Sale> {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let (mut rng, mut files, mut killed) = (fastrand::Rng::with_seed(seed), 0, 0);
    std::fs::create_dir(lake.path("in")).unwrap();
    let mut start = |files: &mut i64, more| {
        for file in *files..*files + more {
            let lines = (file * ROWS_A_FILE..(file + 1) * ROWS_A_FILE).map(|id| format!("{id}\n"));
            std::fs::write(lake.path(&format!("in/{file}")), lines.collect::<String>()).unwrap();
        }
        *files += more;
        let mut child = Command::new(std::env::current_exe().unwrap());
        let job = serde_json::json!([lake.path(""), path, rng.u64(..)]).to_string();
        child.args(["--exact", test, "--nocapture"]).env(JOB, job).stdout(Stdio::null());
        (child.spawn().unwrap(), rng.f64())
    };
    assert!(start(&mut files, 1).0.wait().unwrap().success());
    lake.python(OTHER_WRITER);
    // Kills fall anywhere within the time that a run takes, which is learnt from those that end first.
    let mut span = Duration::from_secs(1);
    while killed < kills {
        let ((mut child, share), started) = (start(&mut files, 3), Instant::now());
        while child.try_wait().unwrap().is_none() && started.elapsed() < span.mul_f64(share) {
            std::thread::sleep(millis(1));
        }
        child.kill().unwrap();
        let status = child.wait().unwrap();
        assert!(status.success() || status.code().is_none(), "{status}");
        killed += usize::from(!status.success());
        span = if status.success() { started.elapsed() } else { span.mul_f64(1.05) };
        if killed % 10 == 0 {
            assert!(ids(lake.sales()).is_sorted_by(|a, b| a < b), "a row is repeated");
        }
    }
    assert!(start(&mut files, 0).0.wait().unwrap().success());
    lake.python("assert writer.is_alive(); stop.set(); writer.join()");
    lake.python("assert any(commit['operation'] == 'OPTIMIZE' for commit in table().history())");
    let ours = (0..files * ROWS_A_FILE)
        .flat_map(|id| sales([id], ["north", "50% south"][id as usize % 2]));
    sorted(ours.chain(sales(lake.value::<Vec<i64>>("theirs"), "theirs")).collect())
}

#[test]
fn deltalake_and_spark_read_exactly_what_was_written_through_fifty_kills() {
    if run_as_child(|path| Delta::new(path)) {
        return;
    }
    let (lake, test) = (
        Lake::new(),
        "delta::kills::deltalake_and_spark_read_exactly_what_was_written_through_fifty_kills",
    );
    let expected = write_through_kills(&lake, test, lake.path("t").to_str().unwrap(), 50);
    assert_eq!(lake.sales(), expected);
    assert_eq!(sorted(lake.read::<Sale>(lake.table()).unwrap()), expected);
    lake.python("same(glob.glob('t/_penstock/*/*'), [])");
    lake.python(super::spark::SPARK);
    assert_eq!(sorted(lake.value::<Vec<Sale>>("spark_sales()")), expected);
}
