mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        group by c.url, score = c.score;
        aggregate n = count();
        select (url.len(), score, n);
        into Console::new();
        mode Update;
    }
    .start()
}

fn main() {}
