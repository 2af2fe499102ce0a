fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        group by c.url;
        aggregate n = count();
        into Console::new();
        mode Update;
    }
    .start()
}
