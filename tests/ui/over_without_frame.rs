mod fixtures;
use fixtures::*;

fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        window tumbling(1min);
        over n = count();
        select { c.url, n };
        into Console::new();
    }
    .start()
}

fn main() {}
