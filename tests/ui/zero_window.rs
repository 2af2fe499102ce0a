mod fixtures;
use fixtures::*;

fn query(clicks: Marked<Click>) {
    let _ = stream_query! {
        from c in clicks;
        window tumbling(0s);
        group by c.url;
        aggregate n = count();
    };
}

fn main() {}
