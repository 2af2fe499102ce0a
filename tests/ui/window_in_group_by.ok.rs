fn query(clicks: Marked<Click>) {
    let _ = stream_query! {
        from c in clicks;
        window tumbling(1min);
        group by c.url;
        aggregate n = count();
    };
}
