mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    clicks
        .group_by(|c| c.score)
        .distinct()
        .write_stream()
        .sink(Console::new())
        .start()
}

fn main() {}
