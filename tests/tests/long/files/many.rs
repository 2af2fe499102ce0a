//! A folder of many files is not looked through for each new one, and no change is missed for that.

use std::fs;

use super::rig::*;

#[test]
#[cfg(target_os = "linux")]
fn changes_in_a_large_folder_are_found_at_once() {
    let job = Job::new();
    fs::create_dir(job.path("in/sub")).unwrap();
    (0..1010).for_each(|n| fs::write(job.path(&format!("in/sub/{n}")), format!("{n}\n")).unwrap());
    let query = job.start_on_request(job.lines().recursive());
    assert_eq!(job.catch_up(&query).len(), 1010);

    job.put("in/new", "new\n");
    job.put("in/sub/1", "replaced\n");
    job.append("in/sub/2", "grown\n");
    job.rename("in/sub/3", "in/renamed");
    job.put("in/sub/3", "in its place\n");
    job.pack("in/sub/4", "in/sub/4.gz");
    job.append("in/half.gz", &gzip("half\n")[..15]);
    job.append("in/empty", "");
    assert_eq!(job.catch_up(&query), ["grown", "in its place", "new", "replaced"]);

    job.append("in/half.gz", &gzip("half\n")[15..]);
    job.append("in/empty", "filled\n");
    fs::write(job.path("in/sedAbc123"), "5\nlonger\n").unwrap();
    let draft = fs::File::options().append(true).open(job.path("in/sedAbc123")).unwrap();
    assert_eq!(job.catch_up(&query), ["filled", "half"]);
    drop(draft);
    job.rename("in/sedAbc123", "in/sub/5");
    assert_eq!(job.catch_up(&query), ["longer"]);

    job.put("in/later/a", "a\n");
    assert_eq!(job.catch_up(&query), ["a"]);
    job.put("in/later/b", "b\n");
    assert_eq!(job.catch_up(&query), ["b"]);
    assert_eq!(job.warnings(), NONE);
}
