mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) {
    let _ = stream_query! {
        from c in clicks;
        where c.bytes between 1 and 1024;
    };
}

fn main() {}
