mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>, admin: String) {
    let _ = stream_query! {
        from c in clicks;
        where c.user != admin;
        distinct by c.url;
        where c.url != admin;
    };
}

fn main() {}
