fn query(clicks: Dataset<Click>) {
    let _ = stream_query! {
        from c in clicks;
        let size = c.bytes;
        distinct by c.url;
        select size;
    };
}
