fn query(clicks: Dataset<Click>, users: Table<User>) -> Started {
    stream_query! {
        from c in clicks;
        left join u in users on c.user == u.name;
        into Console::new();
    }
    .start()
}
