fn query(clicks: Dataset<Click>) -> Started {
    clicks
        .write_stream()
        .sink(foreach_batch(|_, _| Ok(())))
        .trigger(Trigger::processing_time(secs(1)))
        .start()
}
