fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        window preceding(1min);
        over n = count();
        latest by c.url;
        select { c.url, n };
        into Console::new();
        mode Changes;
    }
    .start()
}
