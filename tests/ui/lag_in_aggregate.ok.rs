fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        window preceding(1 row);
        over n = lag(c.bytes);
        select { n };
        into Console::new();
    }
    .start()
}
