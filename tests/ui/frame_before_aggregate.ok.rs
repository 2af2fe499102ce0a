fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        window sliding(1min, every 1s);
        aggregate n = count();
        select { n };
        into Console::new();
    }
    .start()
}
