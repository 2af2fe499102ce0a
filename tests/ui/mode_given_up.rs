mod fixtures;
use fixtures::*;

fn query(clicks: Dataset<Click>) -> Started {
    let clicks = clicks.weaken::<Stream<Untimed, Stateless, penstock::shape::FinalRows>>();
    clicks.write_stream().output_mode(Update).sink(Console::new()).start()
}

fn main() {}
