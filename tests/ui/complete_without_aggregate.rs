mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        into Console::new();
        mode Complete;
    }
    .start()
}

fn main() {}
