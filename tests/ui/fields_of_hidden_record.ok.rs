#[derive(Clone, Serialize, Deserialize, Record)]
struct Doubled {
    n: i64,
    twice: i64,
}

fn doubled(numbers: Dataset<i64>) -> Dataset<Doubled> {
    stream_query! { from n in numbers; select Doubled { n, twice: 2 * n }; }
}

fn query(numbers: Dataset<i64>) -> Dataset<i64> {
    stream_query! { from row in doubled(numbers); select row.twice; }
}
