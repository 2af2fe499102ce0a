mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) {
    let _ = stream_query! {
        from c in clicks;
        aggregate mean = average(c.bytes);
    };
}

fn main() {}
