mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) {
    let _ = stream_query! {
        from c in clicks;
        let address = std::path::PathBuf::from(c.url);
        aggregate least = min(address);
    };
}

fn main() {}
