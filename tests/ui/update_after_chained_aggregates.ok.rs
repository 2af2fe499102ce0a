fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        window tumbling(1min);
        group by c.url;
        aggregate n = count();
        window tumbling(1h);
        aggregate most = max(n);
        into Console::new();
        mode Append;
    }
    .start()
}
