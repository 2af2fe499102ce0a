mod fixtures;
use fixtures::*;

fn busiest(clicks: Marked<Click>) -> Dataset<String, _> {
    stream_query! {
        from c in clicks;
        window tumbling(1min);
        top 1 by c.bytes desc;
        select c.url;
    }
}

fn main() {}
