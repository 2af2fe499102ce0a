fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        watermark c.at delay 5s;
        group by c.user;
        process alert = Silence;
        into Console::new();
    }
    .start()
}
