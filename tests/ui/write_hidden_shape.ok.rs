fn query<S: penstock::shape::Shape + penstock::rules::CanStream>(clicks: Dataset<Click, S>) {
    let _ = clicks.write_stream();
}
