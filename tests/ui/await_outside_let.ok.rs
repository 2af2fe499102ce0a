fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        let known = is_known(&c.user).await;
        where known;
        select c;
        into Console::new();
    }
    .start()
}
