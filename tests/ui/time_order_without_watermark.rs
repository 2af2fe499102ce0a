mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        group by c.user;
        process user = Silence in time order;
        into Console::new();
    }
    .start()
}

fn main() {}
