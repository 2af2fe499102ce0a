mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>, more: Dataset<Order>) -> Started {
    stream_query! {
        from c in clicks;
        union more;
        into Console::new();
    }
    .start()
}

fn main() {}
