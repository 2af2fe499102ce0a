fn query(clicks: Table<Click>) -> penstock::Result<Vec<Click>> {
    clicks.collect()
}
