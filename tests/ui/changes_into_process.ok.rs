fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        group by c.user;
        process user = Silence;
        latest by user;
        into Console::new();
        mode Changes;
    }
    .start()
}
