fn query(clicks: Dataset<Click, Stream<Timed>>) -> Dataset<Click, Stream<Untimed>> {
    clicks.weaken()
}
