mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        order by c.bytes desc;
        into Console::new();
        mode Complete;
    }
    .start()
}

fn main() {}
