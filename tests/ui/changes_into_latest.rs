mod fixtures;
use fixtures::*;

fn query(orders: Marked<Order>) -> Started {
    stream_query! {
        from o in orders;
        group by o.user;
        aggregate total = sum(o.cents);
        latest by total;
        into Console::new();
        mode Changes;
    }
    .start()
}

fn main() {}
