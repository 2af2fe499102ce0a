mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        distinct by c.user within 1h;
        into Console::new();
    }
    .start()
}

fn main() {}
