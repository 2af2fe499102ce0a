mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    clicks.write_stream().output_mode("append").sink(Console::new()).start()
}

fn main() {}
