fn query(orders: Marked<Order>) -> Started {
    stream_query! {
        from o in orders;
        group by o.user;
        aggregate total = sum(o.cents);
        top 1 by user per total;
        into Console::new();
        mode Changes;
    }
    .start()
}
