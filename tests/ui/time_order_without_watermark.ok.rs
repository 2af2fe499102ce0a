fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        group by c.user;
        process user = Silence in time order;
        into Console::new();
    }
    .start()
}
