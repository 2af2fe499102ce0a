mod fixtures;
use fixtures::*;

#[derive(Clone, Record)]
struct Upload {
    path: String,
}

fn main() {}
