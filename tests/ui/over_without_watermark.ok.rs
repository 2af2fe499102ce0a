fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        arrival_time;
        window preceding(1min);
        over n = count();
        select { c.url, n };
        into Console::new();
    }
    .start()
}
