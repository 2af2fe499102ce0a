fn query(clicks: Dataset<Click>) {
    let _ = stream_query! {
        from c in clicks;
        watermark c.at delay 5s;
    };
}
