fn query(clicks: Dataset<Click>) {
    let _ = stream_query! {
        from c in clicks;
        group by c.url;
        aggregate n = count();
        select (url, n);
    };
}
