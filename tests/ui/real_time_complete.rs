mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        group by c.url;
        aggregate n = count();
        into Console::new();
        mode Complete;
        trigger real_time(1s);
    }
    .start()
}

fn main() {}
