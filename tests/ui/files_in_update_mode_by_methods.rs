mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    clicks.write_stream().output_mode(Update).sink(Files::csv("out")).start()
}

fn main() {}
