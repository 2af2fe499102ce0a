mod fixtures;
use fixtures::*;

fn query(orders: Marked<Order>) -> Started {
    stream_query! {
        from o in orders;
        latest by o.user;
        limit 3;
        into Console::new();
        mode Changes;
    }
    .start()
}

fn main() {}
