fn query(clicks: Marked<Click>) -> Started {
    stream_query! {
        from c in clicks;
        let known = is_known(&c.user).await;
        latest by c.url;
        select { c.url, known };
        into Console::new();
        mode Changes;
    }
    .start()
}
