mod fixtures;
use fixtures::*;

use penstock::rules::CanStream;
use penstock::shape::Shape;

fn query<S: Shape + CanStream>(clicks: Dataset<Click, S>) -> Started {
    clicks.write_stream().output_mode(Update).sink(Console::new()).start()
}

fn main() {}
