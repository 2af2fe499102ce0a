mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) {
    let _ = stream_query! {
        from c in clicks;
        let size = std::cell::Cell::new(c.bytes);
        distinct by c.url;
        select size.get();
    };
}

fn main() {}
