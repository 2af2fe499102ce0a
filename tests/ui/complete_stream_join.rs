mod fixtures;
use fixtures::*;

fn query(clicks: Marked<Click>, orders: Marked<Order>) -> Started {
    stream_query! {
        from c in clicks;
        join o in orders on c.user == o.user within 0s..=1h;
        into Console::new();
        mode Complete;
    }
    .start()
}

fn main() {}
