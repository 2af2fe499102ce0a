fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        group by c.url;
        aggregate bytes = sum(c.bytes);
        order by bytes desc;
        into Console::new();
        mode Complete;
    }
    .start()
}
