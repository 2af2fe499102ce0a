mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        group by score = c.score;
        aggregate n = count();
        into Console::new();
        mode Update;
    }
    .start()
}

fn main() {}
