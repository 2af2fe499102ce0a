fn query(clicks: Dataset<Click>) -> Started {
    stream_query! {
        from c in clicks;
        group by c.url;
        aggregate n = count();
        mode Update;
        into Upserts;
    }
    .start()
}
