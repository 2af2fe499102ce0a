fn query(orders: Marked<Order>) -> Started {
    stream_query! {
        from o in orders;
        latest by o.user;
        into View::new(|o: &Order| o.user.clone());
        mode Changes;
    }
    .start()
}
