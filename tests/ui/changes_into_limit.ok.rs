fn query(orders: Marked<Order>) -> Started {
    stream_query! {
        from o in orders;
        latest by o.user;
        top 3 by o.cents desc;
        into Console::new();
        mode Changes;
    }
    .start()
}
