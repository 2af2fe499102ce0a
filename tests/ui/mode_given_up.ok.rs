fn query(clicks: Dataset<Click>) -> Started {
    let clicks = clicks.weaken::<Stream<Untimed, Stateless, penstock::shape::FinalRows>>();
    clicks.write_stream().output_mode(Append).sink(Console::new()).start()
}
