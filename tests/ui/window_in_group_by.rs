mod fixtures;
use fixtures::*;

fn query(clicks: Marked<Click>) {
    let _ = stream_query! {
        from c in clicks;
        group by window(c.at, 1min), c.url;
        aggregate n = count();
    };
}

fn main() {}
