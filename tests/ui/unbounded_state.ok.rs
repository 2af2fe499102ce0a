fn query(clicks: Marked<Click>) -> Started {
    let first = stream_query! {
        from c in clicks;
        distinct by c.user within 1h;
    };
    first.write_stream().require_bounded_state().sink(Console::new()).start()
}
