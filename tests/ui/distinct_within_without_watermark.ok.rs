fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        watermark c.at delay 5s;
        distinct by c.user within 1h;
        into Console::new();
    }
    .start()
}
