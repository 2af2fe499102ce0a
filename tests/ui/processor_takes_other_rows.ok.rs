fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from row in clicks;
        group by row.user;
        process alert = Silence;
        into Console::new();
    }
    .start()
}
