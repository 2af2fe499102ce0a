mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) {
    let _ = stream_query! {
        select c.url from clicks c where c.bytes > 0;
    };
}

fn main() {}
