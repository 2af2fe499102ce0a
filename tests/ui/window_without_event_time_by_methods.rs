mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    clicks
        .group_by(|c| c.url.clone())
        .window(tumbling(mins(1)))
        .agg("n", penstock::aggregate::functions::count(), |_| ())
        .select(|url, window, (n,)| (url, window.start, n))
        .write_stream()
        .sink(Console::new())
        .start()
}

fn main() {}
