fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        group by c.url, score = c.score.round() as i64;
        aggregate n = count();
        select (url.len(), score, n);
        into Console::new();
        mode Update;
    }
    .start()
}
