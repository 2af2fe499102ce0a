mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) {
    let _ = stream_query! {
        from c in clicks;
        where c.bytes > 0 and c.bytes < 1024;
    };
}

fn main() {}
