mod fixtures;
use fixtures::*;

fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        window tumbling(1min);
        aggregate n = lag(c.bytes);
        select { n };
        into Console::new();
    }
    .start()
}

fn main() {}
