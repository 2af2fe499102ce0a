mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) {
    let _ = stream_query! {
        from c in clicks;
        watermark c.bytes delay 5s;
    };
}

fn main() {}
