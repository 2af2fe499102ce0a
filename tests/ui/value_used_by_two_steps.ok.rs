fn query(clicks: Dataset<Click>, admin: String) {
    let _ = stream_query! {
        with admin;
        from c in clicks;
        where c.user != admin;
        distinct by c.url;
        where c.url != admin;
    };
}
