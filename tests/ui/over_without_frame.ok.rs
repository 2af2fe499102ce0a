fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        window preceding(all);
        over n = count();
        select { c.url, n };
        into Console::new();
    }
    .start()
}
