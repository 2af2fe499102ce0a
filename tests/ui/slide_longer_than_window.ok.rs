fn query(clicks: Marked<Click>) {
    let _ = stream_query! {
        from c in clicks;
        window sliding(1min, every 5s);
        group by c.url;
        aggregate n = count();
    };
}
