mod fixtures;
use fixtures::*;

fn doubled(numbers: Dataset<i64>) -> Dataset<impl Record> {
    stream_query! { from n in numbers; select { n, twice: 2 * n }; }
}

fn query(numbers: Dataset<i64>) -> Dataset<i64> {
    stream_query! { from row in doubled(numbers); select row.twice; }
}

fn main() {}
