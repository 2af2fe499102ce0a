mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        event_time c.at;
        window preceding(1min);
        over n = count();
        select { c.url, n };
        into Console::new();
    }
    .start()
}

fn main() {}
