mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        event_time c.at;
        window tumbling(1min);
        top 3 by c.bytes desc;
        into Console::new();
    }
    .start()
}

fn main() {}
