mod fixtures;
use fixtures::*;

fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        latest by c.url;
        watermark c.at delay 5s;
        window preceding(1min);
        over n = count();
        select { c.url, n };
        into Console::new();
        mode Changes;
    }
    .start()
}

fn main() {}
