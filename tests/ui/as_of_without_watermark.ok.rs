fn query(clicks: Marked<Click>, orders: Dataset<Order>) -> Started {
    stream_query! {
        from c in clicks;
        join o in orders.arrival_time() on c.user == o.user as of;
        select { c.url, o.cents };
        into Console::new();
    }
    .start()
}
