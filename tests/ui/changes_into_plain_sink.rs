mod fixtures;
use fixtures::*;

fn query(orders: Marked<Order>) -> Started {
    stream_query! {
        from o in orders;
        latest by o.user;
        into Upserts;
        mode Changes;
    }
    .start()
}

fn main() {}
