fn query(orders: Marked<Order>) -> Started {
    stream_query! {
        from o in orders;
        latest by o.user;
        into Console::new();
        mode Changes;
    }
    .start()
}
