mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        group by c.user;
        aggregate total = sum(c.url);
        into Console::new();
        mode Update;
    }
    .start()
}

fn main() {}
