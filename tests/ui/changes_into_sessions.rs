mod fixtures;
use fixtures::*;

fn query(orders: Marked<Order>) -> Started {
    stream_query! {
        from o in orders;
        latest by o.user;
        window session(5min);
        aggregate n = count();
        into Console::new();
        mode Changes;
    }
    .start()
}

fn main() {}
