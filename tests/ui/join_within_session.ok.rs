fn query(clicks: Marked<Click>, orders: Marked<Order>) -> Started {
    stream_query! {
        from c in clicks;
        window tumbling(5min);
        join o in orders on c.user == o.user within window;
        into Console::new();
    }
    .start()
}
