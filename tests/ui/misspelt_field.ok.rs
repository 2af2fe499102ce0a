fn query(clicks: Dataset<Click>) {
    let _ = stream_query! {
        from c in clicks;
        distinct by c.user;
        select c.url;
    };
}
