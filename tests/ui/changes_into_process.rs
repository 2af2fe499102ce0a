mod fixtures;
use fixtures::*;

fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        latest by c.url;
        watermark c.at delay 5s;
        group by c.user;
        process user = Silence;
        into Console::new();
        mode Changes;
    }
    .start()
}

fn main() {}
