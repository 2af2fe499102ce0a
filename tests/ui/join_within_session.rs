mod fixtures;
use fixtures::*;

fn query(clicks: Marked<Click>, orders: Marked<Order>) -> Started {
    stream_query! {
        from c in clicks;
        window session(5min);
        join o in orders on c.user == o.user within window;
        into Console::new();
    }
    .start()
}

fn main() {}
