fn query(clicks: Dataset<Click>) {
    let _ = stream_query! {
        from c in clicks;
        where (1..=1024).contains(&c.bytes);
    };
}
