mod fixtures;
use fixtures::*;

fn query(orders: Marked<Order>) -> Started {
    stream_query! {
        from row in orders;
        group by row.user;
        process alert = Silence;
        into Console::new();
    }
    .start()
}

fn main() {}
