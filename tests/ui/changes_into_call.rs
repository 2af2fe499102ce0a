mod fixtures;
use fixtures::*;

fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        latest by c.url;
        let known = is_known(&c.user).await;
        select { c.url, known };
        into Console::new();
        mode Changes;
    }
    .start()
}

fn main() {}
