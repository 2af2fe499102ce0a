//! Legal queries that a rule or the macro could wrongly refuse, or warn about.

#![deny(unused_variables, unused_mut, unused_parens, unused_braces, unused_must_use)]

use std::collections::HashMap;
use std::sync::Arc;

use penstock::rules::{CanStream, CanWatermark, CanWindow, Emits};
use penstock::shape::{
    ClosingWindows, FinalRows, JoinedRows, Rows, RunningTotals, Shape, UpdatingRows,
};

use super::fixtures::*;

fn stateless_in_any_shape<S: Shape>(clicks: Dataset<Click, S>) -> Dataset<String, S> {
    stream_query! { from c in clicks; where c.bytes > 0; select c.url; }
}

fn stateful_in_any_shape<S: Shape>(clicks: Dataset<Click, S>) -> Dataset<i64, impl Shape>
where
    S::Time: CanWindow,
{
    stream_query! { from c in clicks; window tumbling(1min); aggregate n = count(); select n; }
}

fn watermark_in_any_shape<S: Shape<Time: CanWatermark>>(clicks: Dataset<Click, S>) -> String {
    stream_query! { from c in clicks; watermark c.at delay 5s; }.explain()
}

fn written_in_any_shape<S: Shape + CanStream, M: Emits<S>>(
    clicks: Dataset<Click, S>,
    mode: M,
) -> Started {
    clicks.write_stream().output_mode(mode).sink(Console::new()).start()
}

fn appended_in_any_shape<S: Shape + CanStream>(clicks: Dataset<Click, S>) -> Started
where
    Append: Emits<S>,
{
    clicks.write_stream().sink(Console::new()).start()
}

fn union_in_a_loop(mut all: Marked<Click>, more: Vec<Marked<Click>>) -> Marked<Click> {
    for next in more {
        all = all.union(next);
    }
    all
}

fn weaken_across_branches(
    clicks: Marked<Click>,
    dedup: bool,
) -> Dataset<Click, Stream<Watermarked, Bounded>> {
    if dedup {
        stream_query! { from c in clicks; distinct by c.user within watermark; }
    } else {
        clicks.weaken()
    }
}

fn weaken_in_a_loop(sizes: Marked<i64>) -> Dataset<i64, Stream<Watermarked, Bounded, FinalRows>> {
    let mut sizes: Dataset<_, Stream<Watermarked, Bounded, FinalRows>> = sizes.weaken();
    for length in [mins(1), hours(1)] {
        sizes = stream_query! {
            from size in sizes;
            window tumbling(length);
            aggregate total = sum(size);
            select total;
        }
        .weaken();
    }
    sizes
}

fn weaken_to_updates(
    clicks: Dataset<Click>,
) -> Dataset<i64, Stream<Untimed, Unbounded, UpdatingRows>> {
    stream_query! { from c in clicks; aggregate n = count(); }.weaken()
}

fn patterns_and_mutable_names(pairs: Marked<(String, Vec<i64>)>) -> Dataset<String, impl Shape> {
    stream_query! {
        from (mut name, mut sizes) in pairs;
        let () = sizes.sort();
        let mut first = sizes.first().copied();
        distinct by name within 1h;
        let Some(first) = first.take() else { return Ok(()) };
        let () = name.push('!');
        select format!("{name} {first}");
    }
}

fn struct_pattern(clicks: Dataset<Click>) -> Dataset<(String, i32)> {
    stream_query! { from Click { url, bytes, .. } in clicks; select (url, bytes); }
}

fn shared_values(clicks: Dataset<Click>, limits: Arc<HashMap<String, i32>>, least: i32) {
    let _ = stream_query! {
        with limits, least, unit = String::from("B");
        from c in clicks;
        where c.bytes > least && limits.contains_key(&c.user);
        distinct by c.url;
        select format!("{}{unit}", limits[&c.user]);
    };
    drop(limits);
}

fn kept_and_late(clicks: Marked<Click>, orders: Marked<Order>, late: MemorySink<Click>) {
    let _ = stream_query! {
        from c in clicks;
        distinct by c.url within 1h;
        name "first";
        late into late;
        join o in orders on c.user == o.user within -5s..=1h if o.cents > i64::from(c.bytes);
        keep c.url, c.user, o.cents;
        select (c.url, o.cents);
    };
}

fn question_mark_in_every_clause(lines: Dataset<String>, orders: Marked<Order>) {
    let _ = stream_query! {
        from line in lines;
        watermark line.parse::<Timestamp>()? delay 5s;
        let n: i64 = line.parse()?;
        where line.parse::<bool>()?;
        for part in line.strip_prefix('#').ok_or("no mark")?.split(',');
        join o in orders on part.parse::<i64>()? == o.user.parse::<i64>()? within 0s..=1s
            if o.user.parse::<i64>()? > n;
        distinct by line.parse::<u8>()? within watermark;
        window session(secs(line.parse()?));
        group by key = line.parse::<u8>()?;
        aggregate total = sum(line.parse::<i64>()?) if line.parse::<bool>()?;
        top 1 by u8::try_from(total.unwrap_or(0))? desc per i8::try_from(key)?;
        order by i8::try_from(key)?;
        select i8::try_from(key)?;
    };
}

fn select_goes_on(
    clicks: Marked<Click>,
) -> Dataset<i64, Stream<Watermarked, Bounded, ClosingWindows>> {
    stream_query! {
        from c in clicks;
        select size = { url: c.url, kilobytes: c.bytes / 1024 };
        select (url, kilobytes) = (size.url, size.kilobytes);
        window sliding(10min, every 1min);
        group by url;
        aggregate total = sum(kilobytes);
        where total > 3;
        select total;
    }
}

fn forms_of_top(clicks: Marked<Click>) {
    let _ = stream_query! {
        from c in clicks.clone();
        window tumbling(1h);
        top 3 by c.score desc, c.url with ties per c.user;
        select (window.start, c.url);
    };
    let _ = stream_query! {
        from c in clicks;
        window tumbling(1h);
        group by c.url;
        aggregate n = count();
        top 3 by n desc;
    };
}

fn join_within_window(clicks: Marked<Click>, orders: Marked<Order>) {
    let _ = stream_query! {
        from c in clicks;
        window tumbling(1h);
        full join o in orders on c.user == o.user && c.at == o.at within window;
        select (window.start, c.map(|c| c.url), o.map(|o| o.cents));
    };
}

fn loop_before_state(clicks: Marked<Click>, users: Table<User>) {
    let _ = stream_query! {
        from c in clicks;
        for part in c.url.split('/');
        for (at, letter) in part.chars().enumerate();
        distinct by part, at within 1h;
        anti join u in users on part == u.name;
        group by letter, c.user;
        aggregate n = count(), longest = max_by(part, part.len()), p99 = percentile(0.99)(c.score);
    };
}

fn loop_before_select(clicks: Dataset<Click>) {
    let _ = stream_query! { from c in clicks.clone(); for n in 0..3; select (c.url.clone(), n); };
    let _ = stream_query! { from c in clicks.clone(); for n in 0..3; select { c.url, n }; };
    let _ = stream_query! { from c in clicks; for _ in 0..3; select c; };
}

fn a_value_used_twice(clicks: Dataset<Click>) {
    let _ = stream_query! { from c in clicks; select { size: c.url.len(), c.url }; };
}

fn types_that_are_inferred_late(clicks: Dataset<Click>) -> Dataset<(Option<u8>, u16)> {
    let _ = stream_query! {
        from _ in clicks.clone();
        group by one = 1;
        aggregate n = sum(1), mean = avg(0.5);
        select 1;
    };
    stream_query! { from _ in clicks; select (None, 1); }
}

fn generic_rows<T: penstock::Data + penstock::Key, N>(rows: Dataset<(T, N)>)
where
    N: penstock::Data + penstock::aggregate::Number + penstock::aggregate::Argument<Value = N>,
{
    let _ = stream_query! { from (key, n) in rows; distinct by key; aggregate total = sum(n); select (); };
}

fn tail_in_any_order(clicks: Dataset<Click>, mode: penstock::OutputMode) -> Started {
    stream_query! {
        from c in clicks;
        select c.url;
        trigger available_now().then_drain();
        checkpoint "checkpoint";
        mode mode;
        into foreach(|url: String| url.parse::<u8>().map(drop).map_err(Into::into));
    }
    .start()
}

fn rows_are_the_input(clicks: Dataset<Click>) -> Dataset<Click> {
    stream_query! { from c in clicks; }
}

/// Neither macro needs the crate to be called `penstock`, or anything to be imported.
mod renamed {
    use penstock as streams;

    #[derive(Clone, serde::Serialize, serde::Deserialize, streams::Record)]
    #[record(crate = streams)]
    struct Word {
        text: String,
    }

    fn query(words: streams::Dataset<Word>) -> streams::Result<streams::StreamingQuery> {
        streams::stream_query! {
            from w in words;
            group by w.text;
            aggregate n = count();
            into "console";
            mode Update;
            trigger processing_time(1s);
        }
        .start()
    }
}

/// The table of shapes in `docs/rules.md`.
fn shapes_in_the_manual(clicks: Marked<Click>, orders: Marked<Order>, users: Table<User>) {
    fn is<State, Output>(_: Dataset<impl Sized, Stream<Watermarked, State, Output>>) {}
    type Final<Row> = Dataset<Row, Stream<Watermarked, Bounded, FinalRows>>;
    let (left, right) = (|| clicks.clone(), || orders.clone());

    is::<Stateless, Rows>(stream_query! { from c in left(); join u in users on c.user == u.name; });
    is::<Bounded, Rows>(stream_query! { from c in left(); distinct by c.user within 1h; });
    is::<Bounded, Rows>(stream_query! { from c in left(); group by c.user; process s = Silence; });
    is::<Unbounded, Rows>(stream_query! { from c in left(); distinct by c.user; });
    is::<Bounded, ClosingWindows>(
        stream_query! { from _ in left(); window calendar(Day, "UTC"); aggregate n = count(); },
    );
    is::<Unbounded, RunningTotals>(
        stream_query! { from c in left(); group by c.user; aggregate n = count(); },
    );
    is::<Bounded, JoinedRows>(
        stream_query! { from c in left(); join o in right() on c.user == o.user within 0s..=1h; },
    );
    let _: Dataset<_, Stream<Timed, Unbounded, JoinedRows>> =
        stream_query! { from c in left(); join o in right() on c.user == o.user; };
    let _: Final<_> =
        stream_query! { from _ in left(); window session(1h); aggregate n = count(); }.weaken();
    let _: Final<_> =
        stream_query! { from c in left(); full join o in right() on c.user == o.user within 0s..=1h; }
            .weaken();
}
