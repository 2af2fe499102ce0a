fn query(clicks: Marked<Click>, users: Table<User>) -> Started {
    stream_query! {
        from c in clicks;
        join u in users on c.user == u.name;
        into Console::new();
    }
    .start()
}
