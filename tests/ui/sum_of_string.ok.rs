fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        group by c.user;
        aggregate total = sum(c.url.len());
        into Console::new();
        mode Update;
    }
    .start()
}
