fn query(clicks: Dataset<Click>, more: Dataset<i64>) -> Started {
    stream_query! {
        from c in clicks;
        aggregate n = count();
        union more;
        into Console::new();
        mode Update;
    }
    .start()
}
