mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        group by c.url;
        aggregate n = count();
        mode Complete;
        into Upserts;
    }
    .start()
}

fn main() {}
