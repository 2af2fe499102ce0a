fn query(clicks: Marked<Click>, orders: Marked<Order>) -> Started {
    stream_query! {
        from c in clicks;
        left join o in orders on c.user == o.user as of;
        select { n: 1 };
        into Console::new();
    }
    .start()
}
