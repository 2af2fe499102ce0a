mod fixtures;
use fixtures::*;

fn query(flights: Dataset<Flight>, airlines: Table<Airline>) -> Started {
    let daily = stream_query! {
        from f in flights;
        event_time f.time_hour;
        where let Some(delay) = f.dep_delay;
        join a in airlines on f.carrier == a.carrier;
        window tumbling(1d);
        group by origin = f.origin, airline = a.name;
        aggregate flights = count(), total_delay = sum(delay), max_delay = max(delay);
        select { window_start: window.start, origin, airline, flights, total_delay, max_delay };
    };
    daily.write_stream().output_mode(Append).format("console").start()
}

fn main() {}
