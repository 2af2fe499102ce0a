mod fixtures;
use fixtures::*;

fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        where is_known(&c.user).await;
        into Console::new();
    }
    .start()
}

fn main() {}
