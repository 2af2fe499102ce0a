fn query(clicks: Dataset<Click>, more: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        union more;
        into Console::new();
    }
    .start()
}
