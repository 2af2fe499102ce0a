mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        where c.bytes > "1024";
        group by c.url;
        aggregate n = count();
        into Console::new();
        mode Update;
    }
    .start()
}

fn main() {}
