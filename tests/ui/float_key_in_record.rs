mod fixtures;
use fixtures::*;

#[derive(Clone, Serialize, Deserialize, Record)]
struct Place {
    latitude: f64,
}

fn query(places: Dataset<Place>) -> Started {
    stream_query! {
        from place in places;
        distinct by place;
        into Console::new();
    }
    .start()
}

fn main() {}
