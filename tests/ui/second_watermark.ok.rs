fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        window tumbling(1min);
        group by c.url;
        aggregate n = count();
        into Console::new();
    }
    .start()
}
