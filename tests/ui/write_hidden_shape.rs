mod fixtures;
use fixtures::*;

fn query<S: penstock::shape::Shape>(clicks: Dataset<Click, S>) {
    let _ = clicks.write_stream();
}

fn main() {}
