fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        group by score = c.score.round() as i64;
        aggregate n = count();
        into Console::new();
        mode Update;
    }
    .start()
}
