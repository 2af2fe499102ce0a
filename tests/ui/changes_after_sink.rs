mod fixtures;
use fixtures::*;

fn query(orders: Marked<Order>) -> Started {
    let latest = stream_query! { from o in orders; latest by o.user; };
    latest.write_stream().sink(Console::new()).output_mode(Changes).start()
}

fn main() {}
