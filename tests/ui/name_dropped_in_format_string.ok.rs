fn query(clicks: Dataset<Click>) {
    let _ = stream_query! {
        from c in clicks;
        let user = c.user;
        group by c.url, user;
        aggregate n = count();
        select format!("{user} saw {url} {n} times");
    };
}
