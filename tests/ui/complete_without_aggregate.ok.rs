fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        into Console::new();
        mode Append;
    }
    .start()
}
