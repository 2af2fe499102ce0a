mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        group by c.url;
        aggregate largest = max(c);
        into Console::new();
        mode Update;
    }
    .start()
}

fn main() {}
