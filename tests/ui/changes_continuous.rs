mod fixtures;
use fixtures::*;

fn query(orders: Marked<Order>) -> Started {
    stream_query! {
        from o in orders;
        latest by o.user;
        into Console::new();
        mode Changes;
        trigger continuous(1s);
    }
    .start()
}

fn main() {}
