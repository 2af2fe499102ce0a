mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) {
    let _ = stream_query! {
        from c in clicks;
        aggregate n = count(*);
    };
}

fn main() {}
