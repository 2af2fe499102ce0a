fn query(clicks: Dataset<Click>, users: Table<User>) -> Started {
    stream_query! {
        from c in clicks;
        join u in users on i64::from(c.bytes) == u.quota;
        into Console::new();
    }
    .start()
}
