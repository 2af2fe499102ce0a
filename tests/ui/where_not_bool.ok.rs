fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        where c.bytes > 0;
        into Console::new();
    }
    .start()
}
