fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        watermark c.at delay 5s;
        window tumbling(1min);
        top 3 by c.bytes desc;
        into Console::new();
    }
    .start()
}
