mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click, Stream<Timed>>) -> Dataset<Click, Stream<Watermarked>> {
    clicks.weaken()
}

fn main() {}
