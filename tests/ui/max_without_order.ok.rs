fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        group by c.url;
        aggregate largest = max_by(c, c.bytes);
        into Console::new();
        mode Update;
    }
    .start()
}
