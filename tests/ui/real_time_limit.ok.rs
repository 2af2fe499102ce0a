fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        limit 10;
        into Console::new();
        trigger processing_time(1s);
    }
    .start()
}
