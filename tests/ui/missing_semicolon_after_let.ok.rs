fn query(clicks: Dataset<Click>) {
    let _ = stream_query! {
        from c in clicks;
        let kilobytes = c.bytes / 1024;
        select kilobytes;
    };
}
