fn query(clicks: Dataset<Click>) -> Started {
    clicks.write_stream().sink(Console::new()).start()
}
