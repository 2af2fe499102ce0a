//! How names behave in `stream_query!`, and what a plan calls its steps.

use std::collections::HashMap;

use penstock::prelude::*;

use super::rig::{Rig, assert_mentions, at, session, sorted};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
struct Visit {
    region: String,
    page: String,
    seconds: i64,
}

fn visits() -> [Visit; 3] {
    [("north", "/", 3), ("south", "/", 5), ("north", "/shop", 8)]
        .map(|(region, page, seconds)| Visit { region: region.into(), page: page.into(), seconds })
}

#[test]
fn keys_and_arguments_borrow_from_the_row() {
    let counts = stream_query! {
        from line in session().table_of(["to be or", " not  to be"].map(String::from));
        for word in line.split_whitespace();
        group by word;
        aggregate n = count(), line = last(line.trim());
        where n > 1;
        order by word;
        select format!("{word}: {n}, last in {line:?}");
    };
    let expected = [r#"be: 2, last in "not  to be""#, r#"to: 2, last in "not  to be""#];
    assert_eq!(counts.collect().unwrap(), expected);
}

#[test]
fn with_clones_a_value_into_every_clause_that_uses_it() {
    let (weights, unit) = (HashMap::from([("north".to_owned(), 10)]), "s".to_owned());
    let weighted = stream_query! {
        with weights, suffix = unit.repeat(2);
        from v in session().table_of(visits());
        where weights.contains_key(&v.region);
        group by v.region;
        aggregate total = sum(v.seconds * weights[&v.region]);
        select format!("{total}{suffix} at {}", weights[&region]);
    };
    assert_eq!(weighted.collect().unwrap(), ["110ss at 10"]);
    assert_eq!((weights.len(), &*unit), (1, "s"));
}

#[test]
fn a_format_string_reads_the_querys_names_across_steps() {
    let region = "outer";
    let labels = stream_query! {
        from v in session().table_of(visits());
        let (region, width) = (v.region.to_uppercase(), v.page.len());
        distinct by v.page;
        watermark at(v.seconds) delay 1s;
        window tumbling(10s);
        top 5 by v.seconds;
        select format!("{region} {0:>width$} {{width}}", v.seconds);
    };
    assert_eq!(sorted(labels.collect().unwrap()), ["NORTH     8 {width}", "NORTH 3 {width}"]);
    assert_eq!(region, "outer");
}

#[test]
fn a_duration_literal_works_in_any_clause_but_not_in_a_macro() {
    let rows = stream_query! {
        from v in session().table_of(visits());
        let left = at(v.seconds) + 1min;
        let most = if !(0s..=63s).contains(&left.since(at(0))) { 0x1d_i64 } else { 0 };
        where v.seconds < most;
        aggregate long = count() if left - 500ms > at(65), all = count();
        select (long, all, 2h.as_secs(), stringify!(5s).to_owned());
    };
    assert_eq!(rows.collect().unwrap(), [(1, 2, 7200, "5s".to_owned())]);
}

#[test]
fn patterns_and_shadowing_work_as_in_a_function() {
    let rows = stream_query! {
        from Visit { page, seconds, .. } in session().table_of(visits());
        where let Some(page) = page.strip_prefix('/') && seconds > 3;
        let mut seconds = seconds * 2;
        distinct by seconds;
        let _ = { seconds += 1 };
        select (page, long) = (page, seconds > 15);
        for n in 0..=u8::from(long);
        select { page: &page, n };
    };
    let json = serde_json::to_string(&rows.collect().unwrap()).unwrap();
    assert_eq!(json, r#"[{"page":"","n":0},{"page":"shop","n":0},{"page":"shop","n":1}]"#);
}

#[test]
fn only_the_fields_that_are_used_later_are_stored() {
    /// Stands for a large field: it cannot be stored or sent.
    #[derive(Clone, Deserialize)]
    struct Unstorable;

    impl Serialize for Unstorable {
        fn serialize<S: serde::Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            Err(serde::ser::Error::custom("this field was stored"))
        }
    }

    #[derive(Clone, Serialize, Deserialize)]
    struct Request {
        visit: Visit,
        body: Unstorable,
    }

    let (rig, sink) = (Rig::<Request>::new(), MemorySink::new());
    rig.session.configure(|settings| settings.serialize_exchanges(true)).unwrap();
    let pairs = stream_query! {
        from a in rig.rows();
        join b in rig.rows() on a.visit.page == b.visit.page if a.visit.seconds < b.visit.seconds;
        select (a.visit.region, b.visit.region);
        into sink.clone();
    };
    let query = pairs.checkpoint_store(rig.store.clone()).start().unwrap();
    rig.feed(&query, visits().map(|visit| Request { visit, body: Unstorable }));
    assert_eq!(sink.rows(), [("north".to_owned(), "south".to_owned())]);
}

#[test]
fn keep_stores_a_field_for_a_later_version_of_the_query() {
    let (rig, sink) = (Rig::<Visit>::new(), MemorySink::new());
    macro_rules! longest {
        ($v:ident, $($row:tt)+) => {
            stream_query! {
                from $v in rig.rows();
                watermark at($v.seconds) delay 1s;
                window tumbling(10s);
                top 1 by $v.seconds desc;
                keep $v.region, $v.page;
                select $($row)+;
                into sink.clone();
            }
            .checkpoint_store(rig.store.clone())
            .start()
            .unwrap()
        };
    }
    let query = longest!(v, v.region);
    rig.feed(&query, visits());
    query.stop().unwrap();
    longest!(v, v.region + &v.page).drain().unwrap();
    assert_eq!(sink.rows(), ["north/shop"]);
}

#[test]
fn explain_gives_a_line_for_each_step() {
    let rig = Rig::<Visit>::new();
    let plan = stream_query! {
        from v in rig.rows().name("visits");
        watermark at(v.seconds) delay 90s idle after 1h;
        distinct by v.page within watermark;
        window sliding(1h, every 5min);
        group by v.region;
        aggregate total = sum(v.seconds);
        name "hourly";
    };
    let text = plan.explain();
    assert_mentions(
        &text,
        &[
            "visits = source() memory",
            "watermark-0 = watermark(visits) delay 90s, idle after 1h",
            "distinct-0 = distinct(watermark-0) key: string; within 90s",
            "hourly = aggregate(distinct-0)",
            "sliding(1h, every 5min)",
        ],
    );
    let query = plan.write_stream().sink(MemorySink::new()).checkpoint_store(rig.store.clone());
    assert_mentions(query.start().unwrap().explain(), &[&text, "sink-0", "exactly"]);
}

#[test]
fn state_follows_its_name_through_stateless_edits_and_new_steps() {
    let (rig, sink) = (Rig::<Visit>::new(), MemorySink::new());
    let run = |regions: Dataset<String, Stream<Untimed, Unbounded>>| {
        let writer = regions.write_stream().sink(sink.clone()).checkpoint_store(rig.store.clone());
        let query = writer.start()?;
        rig.feed(&query, visits());
        query.stop().map(|()| sorted(sink.take()))
    };
    let first = stream_query! {
        from v in rig.rows();
        where v.seconds < 5;
        distinct by v.region;
        select v.region;
    };
    assert_eq!(run(first).unwrap(), ["north"]);

    let edited = stream_query! {
        from v in rig.rows().filter(|v| v.seconds > 0);
        let region = v.region.trim();
        distinct by region;
        select region;
    };
    assert_eq!(run(edited).unwrap(), ["south"]);

    let with_a_step_before = |name| {
        stream_query! {
            from v in rig.rows();
            distinct by v.seconds;
            name name;
            distinct by v.region;
            name "distinct-0";
            select v.region;
        }
    };
    assert_eq!(run(with_a_step_before("by seconds")).unwrap(), [""; 0]);
    assert_mentions(run(with_a_step_before("distinct-0")).unwrap_err(), &["two steps"]);
    assert_mentions(run(with_a_step_before("../up")).unwrap_err(), &["a name is made of"]);
}
