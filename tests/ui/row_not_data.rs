mod fixtures;
use fixtures::*;

struct Visit {
    url: String,
}

fn query(clicks: Dataset<Click>) {
    let _ = stream_query! {
        from c in clicks;
        select Visit { url: c.url };
    };
}

fn main() {}
