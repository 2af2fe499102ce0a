mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        where c.bytes;
        into Console::new();
    }
    .start()
}

fn main() {}
