mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        window tumbling(1min);
        group by c.url;
        aggregate n = count();
        into Console::new();
    }
    .start()
}

fn main() {}
