mod fixtures;
use fixtures::*;

fn query(clicks: Table<Click>) -> Started {
    clicks.write_stream().sink(Console::new()).start()
}

fn main() {}
