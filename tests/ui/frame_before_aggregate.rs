mod fixtures;
use fixtures::*;

fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        window preceding(1min);
        aggregate n = count();
        select { n };
        into Console::new();
    }
    .start()
}

fn main() {}
