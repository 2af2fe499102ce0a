fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        window session(5min);
        group by c.url;
        aggregate n = count();
        into Console::new();
        mode Append;
    }
    .start()
}
