fn query(clicks: Dataset<Click>) -> Started {
    clicks
        .group_by(|c| c.score.round() as i64)
        .distinct()
        .write_stream()
        .sink(Console::new())
        .start()
}
