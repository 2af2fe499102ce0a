mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) {
    let _ = stream_query! {
        from c in clicks;
        group by c.url;
        agregate n = count();
    };
}

fn main() {}
