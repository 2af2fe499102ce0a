fn query(clicks: Dataset<Click>) {
    let _ = stream_query! {
        from c in clicks;
        where c.bytes > 0;
        select c.url;
    };
}
