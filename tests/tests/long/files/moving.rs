//! A run that ends by itself reads the files that were there, wherever they go meanwhile.

use std::fs;
use std::sync::Once;

use penstock::prelude::*;

use super::rig::*;

#[test]
fn a_file_that_is_renamed_or_compressed_while_it_is_queued_is_read() {
    for (tails, packs, is_replaced) in
        [(false, false, false), (false, true, false), (false, false, true), (true, false, true)]
    {
        let job = Job::new();
        job.session.configure(|settings| settings.max_batch_bytes(1)).unwrap();
        (1..=5).for_each(|n| job.append(&format!("in/{n}"), format!("{n}\n")));
        let (from, to, moved) = (job.path("in/5"), job.path("in/5.1"), Once::new());
        let files = if tails { job.lines().tail() } else { job.lines() };
        let rows = job.session.read_stream().source(files).load::<String>().unwrap();
        let rows = rows.map(move |row| {
            moved.call_once(|| {
                fs::rename(&from, &to).unwrap();
                if packs {
                    fs::remove_file(&to).and(fs::write(&to, gzip("5\n"))).unwrap();
                } else if is_replaced {
                    fs::write(&from, "six\n").unwrap();
                }
            });
            row
        });
        let writer = rows.write_stream().sink(job.sink.clone());
        writer.trigger(Trigger::available_now()).start().unwrap().await_termination().unwrap();
        let all = ["1", "2", "3", "4", "5", "six"];
        assert_eq!(sorted(job.sink.take()), all[..5 + usize::from(is_replaced)]);
    }
}
