fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        window tumbling(1min);
        top 3 by c.bytes desc;
        into Console::new();
    }
    .start()
}
