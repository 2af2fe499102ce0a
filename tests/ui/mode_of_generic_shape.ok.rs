use penstock::rules::CanStream;
use penstock::shape::Shape;

fn query<S: Shape + CanStream>(clicks: Dataset<Click, S>) -> Started where Update: penstock::rules::Emits<S> {
    clicks.write_stream().output_mode(Update).sink(Console::new()).start()
}
