fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        watermark c.at delay 5s;
        window tumbling(1min);
        group by c.url;
        aggregate n = count();
        into Console::new();
    }
    .start()
}
