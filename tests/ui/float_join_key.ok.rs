fn query(clicks: Dataset<Click>, users: Table<User>) -> Started {
    stream_query! {
        from c in clicks;
        join u in users on c.score as i64 == u.quota;
        into Console::new();
    }
    .start()
}
