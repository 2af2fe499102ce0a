mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    clicks
        .write_stream()
        .sink(foreach_batch(|_, _| Ok(())))
        .trigger(Trigger::continuous(secs(1)))
        .start()
}

fn main() {}
