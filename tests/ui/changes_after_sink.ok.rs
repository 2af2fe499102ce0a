fn query(orders: Marked<Order>) -> Started {
    let latest = stream_query! { from o in orders; latest by o.user; };
    latest.write_stream().output_mode(Changes).sink(Console::new()).start()
}
