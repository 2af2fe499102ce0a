mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> penstock::Result<Vec<Click>> {
    clicks.collect()
}

fn main() {}
