use penstock::shape::FinalRows;

fn busiest(clicks: Marked<Click>) -> Dataset<String, Stream<Watermarked, Bounded, FinalRows>> {
    stream_query! {
        from c in clicks;
        window tumbling(1min);
        top 1 by c.bytes desc;
        select c.url;
    }
    .weaken()
}
