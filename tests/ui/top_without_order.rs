mod fixtures;
use fixtures::*;

fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        window tumbling(1min);
        top 3 by c desc;
        into Console::new();
    }
    .start()
}

fn main() {}
