mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        limit 10;
        into Console::new();
        mode Update;
    }
    .start()
}

fn main() {}
