//! State follows a source or a step that moves, and an edit that would misread it is refused.

use penstock::inspect::Checkpoint;
use penstock::prelude::*;
use penstock::rules::CanStream;
use penstock::shape::Shape;

use super::project::*;

fn text(text: &str) -> String {
    text.to_owned()
}

#[test]
fn a_renamed_aggregate_keeps_its_state_with_the_line_that_the_refusal_gives() {
    let job = Project::new();
    job.put("in", &["a,b,1,,0", "a,b,1,,0", "a,c,1,,0"]);
    job.run(
        Update,
        stream_query! { from p in job.pays("in"); group by p.to; aggregate n = count(); select n; },
    );
    job.put("in", &["a,b,1,,0"]);
    let renamed = || stream_query! { from p in job.pays("in"); group by p.to; aggregate payments = count(); select payments; };
    job.refuses(Update, renamed(), &["no aggregate claims the state of `n`", r#"add `was "n"`"#]);
    let said = || stream_query! { from p in job.pays("in"); group by p.to; aggregate payments = count() was "n"; select payments; };
    assert_eq!(job.run(Update, said()), [3]);
    assert_eq!(job.run(Update, said()), [0; 0]);
    // The group of `c` has had no row since, and the line has gone again.
    job.put("in", &["a,c,1,,0"]);
    assert_eq!(job.run(Update, renamed()), [2]);
}

#[test]
fn a_renamed_step_keeps_its_state_with_the_line_that_the_refusal_gives() {
    let job = Project::new();
    let totals = || stream_query! { from p in job.pays("in"); aggregate total = sum(p.cents); select total; };
    job.put("in", &["a,b,1,,0"]);
    job.run(Update, totals());
    job.put("in", &["a,b,10,,0"]);
    assert_eq!(job.run(Update, stream_query! { from p in job.pays("in"); aggregate total = sum(p.cents); name "old"; select total; }), [Some(11)]);
    job.refuses(Update, totals(), &["no step claims the state of `old`", r#"add `was "old";`"#]);
    job.put("in", &["a,b,100,,0"]);
    let renamed = stream_query! { from p in job.pays("in"); aggregate total = sum(p.cents); name "new" was "old"; select total; };
    assert_eq!(job.run(Update, renamed), [Some(111)]);
    let steps = Checkpoint::open(&job.session, job.at("checkpoint")).unwrap().steps().unwrap();
    assert_eq!((&*steps[0].name, steps[0].entries), ("new", 1));
}

#[test]
fn keys_and_arguments_may_be_renamed_but_not_reordered_or_changed() {
    let job = Project::new();
    job.put("in", &["ada,bob,100,1,0"]);
    job.run(Update, stream_query! { from p in job.pays("in"); group by payer = p.from, payee = p.to; aggregate total = sum(p.cents); select total; });
    let swapped = stream_query! { from p in job.pays("in"); group by payee = p.to, payer = p.from; aggregate total = sum(p.cents); select total; };
    job.refuses(
        Update,
        swapped,
        &["key was `row.from, row.to`, and is now `row.to, row.from`", "in the order"],
    );
    let by_let = stream_query! { from p in job.pays("in"); let payer = p.to.clone(); let payee = p.from.clone(); group by payer, payee; aggregate total = sum(p.cents); select total; };
    job.refuses(Update, by_let, &["key was `row.from, row.to`"]);
    let other = stream_query! { from p in job.pays("in"); group by p.from, p.to; aggregate total = sum(p.second); select total; };
    job.refuses(
        Update,
        other,
        &["aggregate total was `sum(row.cents)`", r#"add `was "sum(row.cents)"`"#],
    );

    job.put("in", &["ada,bob,1,1,0"]);
    let renamed = stream_query! { from pay in job.pays("in"); let n = pay.cents; group by a = pay.from, b = pay.to; aggregate total = sum(n); select total; };
    assert_eq!(job.run(Update, renamed), [101]);
    job.put("in", &["ada,bob,1,1,0"]);
    let said = stream_query! { from p in job.pays("in"); group by p.from, p.to; aggregate total = sum(p.cents.abs()) was "sum(row.cents)"; select total; };
    assert_eq!(job.run(Update, said), [102]);
}

#[test]
fn sources_keep_their_offsets_wherever_they_stand() {
    let job = Project::new();
    job.put("eu", &["a,b,1,,0"]);
    job.put("us", &["a,b,2,,0"]);
    let cents = |rows: Dataset<Pay>| job.run(Append, rows.map(|pay| pay.cents));
    assert_eq!(cents(job.pays("eu")), [1]);
    assert_eq!(cents(job.pays("us").union(job.pays("eu"))), [2]);
    job.put("eu", &["a,b,3,,0"]);
    assert_eq!(cents(job.pays("eu").union(job.pays("us"))), [3]);

    assert_eq!(cents(job.pays("eu").name("a").union(job.pays("us").name("b"))), [0; 0]);
    job.refuses(
        Append,
        job.pays("eu").name("b").union(job.pays("us").name("a")),
        &["swap their names back"],
    );
}

#[test]
fn a_step_that_is_put_before_its_like_does_not_take_its_state() {
    let job = Project::new();
    job.put("in", &["ada,bob,1,,0"]);
    job.run(Append, stream_query! { from p in job.pays("in"); distinct by p.to; select p.cents; });
    job.put("in", &["eve,bob,2,,0", "bob,zed,3,,0"]);
    assert_eq!(job.run(Append, stream_query! { from p in job.pays("in"); distinct by p.from; distinct by p.to; select p.cents; }), [3]);
}

#[test]
fn closures_that_look_alike_are_not_guessed_at() {
    let job = Project::new();
    let by_payee = |rows: Dataset<Pay, _>| rows.group_by(|pay| pay.to.clone()).distinct();
    let by_payer = || job.pays("in").group_by(|pay| pay.from.clone()).distinct();
    job.put("in", &["ada,bob,1,,0"]);
    job.run(Append, job.pays("in").group_by(|pay| pay.to.clone()).distinct().map(|pay| pay.cents));
    job.put("in", &["eve,bob,2,,0", "bob,zed,3,,0"]);
    let line = r#"`.was("distinct-0")`"#;
    job.refuses(Append, by_payee(by_payer()), &["which of `distinct-0`", line]);
    let said = || by_payee(by_payer()).was("distinct-0").map(|pay| pay.cents);
    assert_eq!(job.run(Append, said()), [3]);
    // The line may stay, though another step has that name now.
    job.put("in", &["eve,kim,4,,0", "kim,zed,5,,0", "zed,eve,6,,0"]);
    assert_eq!(job.run(Append, said()), [6]);
}

#[test]
fn a_join_refuses_to_read_what_its_waiting_rows_lack() {
    let job = Project::new();
    macro_rules! joined {
        ($left:literal $right:literal |$a:ident, $b:ident| $($rest:tt)*) => {
            stream_query! { from $a in job.timed($left); join $b in job.timed($right) on $($rest)* }
        };
    }
    job.put("a", &["x,y,500,50,0"]);
    job.run(Append, joined!("a" "b" |a, b| a.from == b.from && a.to == b.to within 0s..=1h; select (a.cents, a.second);));
    job.put("b", &["x,y,1,,1", "y,x,2,,1"]);

    let fee = joined!("a" "b" |a, b| a.from == b.from && a.to == b.to within 0s..=1h; select (a.cents, a.fee););
    job.refuses(Append, fee, &["step `join-0`", "missing field `fee`", "`keep`"]);
    let swapped =
        joined!("a" "b" |a, b| a.to == b.to && a.from == b.from within 0s..=1h; select a.cents;);
    job.refuses(Append, swapped, &["left key was `row.from, row.to`"]);
    let sides =
        joined!("b" "a" |a, b| a.from == b.from && a.to == b.to within 0s..=1h; select a.cents;);
    job.refuses(Append, sides, &["an input came from"]);
    let whole = joined!("a" "b" |a, b| a.from == b.from && a.to == b.to within 0s..=1h; select a;);
    job.refuses(Append, whole, &["missing field"]);

    let fewer = joined!("a" "b" |l, r| l.from == r.from && l.to == r.to within 0s..=1h; select (l.cents, r.cents););
    assert_eq!(job.run(Append, fewer), [(500, 1)]);
}

#[test]
fn open_windows_are_written_when_append_mode_becomes_update_mode() {
    for state_memory in [1, 1 << 30] {
        let job = Project::new();
        job.session.configure(|settings| settings.state_memory(state_memory)).unwrap();
        let hourly = || stream_query! { from p in job.timed("in"); window tumbling(1h); group by p.to; aggregate n = count(); select (to, n); };
        job.put("in", &["x,a,1,,10", "x,b,1,,10", "x,c,1,,10"]);
        assert_eq!(job.run(Append, hourly()), []);
        // A run without a batch must not forget what it owes.
        assert_eq!(job.run(Update, hourly()), []);
        job.put("in", &["x,a,1,,20"]);
        assert_eq!(job.run(Update, hourly()), [(text("a"), 2), (text("b"), 1), (text("c"), 1)]);
        job.put("in", &["x,b,1,,30"]);
        assert_eq!(job.run(Update, hourly()), [(text("b"), 2)]);
    }
}

#[test]
fn an_output_in_another_mode_shares_the_state() {
    let job = Project::new();
    let totals = || stream_query! { from p in job.pays("in"); group by p.to; aggregate total = sum(p.cents); select (to, total); };
    job.put("in", &["a,b,1000000,,0", "a,c,5,,0"]);
    job.run(Update, totals());
    job.put("in", &["a,b,1,,0"]);
    let (both, updates, wholes) = (totals(), MemorySink::new(), MemorySink::new());
    let writer = both.clone().write_stream().output_mode(Complete).sink(wholes.clone()).also(
        both,
        Update,
        updates.clone(),
    );
    writer
        .checkpoint_location(job.at("checkpoint"))
        .trigger(Trigger::available_now())
        .start()
        .unwrap()
        .await_termination()
        .unwrap();
    assert_eq!(updates.rows(), [(text("b"), 1_000_001)]);
    assert_eq!(sorted(wholes.rows()), [(text("b"), 1_000_001), (text("c"), 5)]);
}

#[test]
fn windows_serve_append_and_update_outputs_but_not_a_new_complete_one() {
    let job = Project::new();
    let daily = || stream_query! { from p in job.timed("in"); window tumbling(1d); aggregate total = sum(p.cents); select total; };
    let with = |mode: penstock::OutputMode, added: &MemorySink<i64>, finals: &MemorySink<i64>| {
        let both = daily();
        let writer =
            both.clone().write_stream().sink(finals.clone()).also(both, mode, added.clone());
        writer.trigger(Trigger::available_now().then_drain())
    };
    job.put("in", &["a,b,1000,,10"]);
    job.run(Append, daily());
    job.put("in", &["a,b,5,,20"]);
    let (added, finals, folder) = (MemorySink::new(), MemorySink::new(), job.at("checkpoint"));
    job.assert_refused(&["cannot serve complete mode too"], |starts| {
        let writer = with(Complete.into(), &added, &finals);
        if starts {
            writer.checkpoint_location(&folder).start().map(drop)
        } else {
            writer.check_resumable(&folder)
        }
    });
    with(Update.into(), &added, &finals)
        .checkpoint_location(&folder)
        .start()
        .unwrap()
        .await_termination()
        .unwrap();
    assert_eq!((added.rows(), finals.rows()), (vec![1005], vec![1005]));
}

#[test]
fn the_backlog_of_an_added_stream_is_not_late_for_its_own_steps() {
    let job = Project::new();
    let counts = |folder| stream_query! { from p in job.timed(folder); window tumbling(10s); aggregate n = count(); select (window.start.as_secs(), n); };
    job.put("old", &["a,b,1,,1000", "a,b,1,,2000"]);
    assert_eq!(job.run(Append, counts("old")), [(1000, 1)]);
    let rounds: [(&[&str], &[_]); 2] = [
        (&["a,b,1,,0", "a,b,1,,1", "a,b,1,,20"], &[(0, 2)]),
        (&["a,b,1,,21", "a,b,1,,40"], &[(20, 2)]),
    ];
    for (rows, closed) in rounds {
        job.put("new", rows);
        // The old stream's closed windows stay closed.
        job.put("old", &["a,b,1,,1001"]);
        assert_eq!(job.run(Append, counts("new").union(counts("old"))), closed);
    }
}

#[test]
fn the_watermarks_of_one_source_keep_their_own_times_in_any_order() {
    let by_clauses = |pays: Dataset<Pay>| {
        [
            stream_query! { from p in pays.clone(); watermark Timestamp::from_secs(p.second) delay 0s; distinct by p.second within watermark; select p.second; },
            stream_query! { from p in pays; watermark Timestamp::from_secs(p.cents) delay 0s; distinct by p.cents within watermark; select p.cents; },
        ]
    };
    let by_closures = |pays: Dataset<Pay>| {
        let firsts = |name: &str, column: fn(&Pay) -> i64| {
            let times = pays.clone().map(move |pay| column(&pay));
            let times = times.watermark(|n| Timestamp::from_secs(*n), secs(0));
            stream_query! { from n in times; distinct by n within watermark; }.name(name)
        };
        [firsts("early", |pay| pay.second), firsts("late", |pay| pay.cents)]
    };
    for are_clauses in [true, false] {
        let job = Project::new();
        for n in 10..15 {
            job.put("in", &[&format!("a,b,{},,{n}", n + 1000)]);
            let pays = job.pays("in");
            let mut both = if are_clauses { by_clauses(pays) } else { by_closures(pays) };
            both.rotate_left(usize::from(n > 10));
            let [first, second] = both;
            assert_eq!(job.run(Append, first.union(second)), [n, n + 1000]);
        }
    }
}

#[test]
fn a_watermark_that_is_added_to_a_source_does_not_take_the_time_of_another() {
    let job = Project::new();
    let late = |pays: Dataset<Pay>| stream_query! { from p in pays; watermark Timestamp::from_secs(p.cents) delay 0s; distinct by p.cents within watermark; select p.cents; };
    job.put("in", &["a,b,1010,,10"]);
    assert_eq!(job.run(Append, late(job.pays("in"))), [1010]);
    for n in 11..14 {
        job.put("in", &[&format!("a,b,{},,{n}", n + 1000)]);
        let pays = job.pays("in");
        let early = stream_query! { from p in pays.clone(); watermark Timestamp::from_secs(p.second) delay 0s; distinct by p.second within watermark; select p.second; };
        assert_eq!(job.run(Append, early.union(late(pays))), [n, n + 1000]);
    }
}

/// A run that commits nothing but its start.
fn start_and_stop(job: &Project, rows: Dataset<i64, impl Shape + CanStream>) {
    let writer =
        rows.write_stream().output_mode(penstock::OutputMode::Append).sink(MemorySink::new());
    writer.checkpoint_location(job.at("checkpoint")).start().unwrap().stop().unwrap();
}

#[test]
fn an_added_stream_keeps_its_own_watermark_through_restarts_and_further_sources() {
    let job = Project::new();
    let firsts = |pays: Dataset<Pay>, name| {
        stream_query! { from p in pays; watermark Timestamp::from_secs(p.second) delay 0s; distinct by p.second within watermark; }.name(name)
    };
    let query = |added: Dataset<Pay>| {
        let both = firsts(job.pays("old"), "old").union(firsts(added, "added"));
        stream_query! { from p in both; distinct by p.second within watermark; select p.second; }
    };
    job.put("old", &["a,b,1,,1000"]);
    assert_eq!(job.run(Append, firsts(job.pays("old"), "old").map(|p| p.second)), [1000]);
    start_and_stop(&job, query(job.pays("new")));
    for n in 1..4 {
        job.put("new", &[&format!("a,b,1,,{n}")]);
        assert_eq!(job.run(Append, query(job.pays("new"))), [n]);
    }
    // The last row is late for the added stream too.
    job.put("more", &["a,b,1,,4", "a,b,1,,1"]);
    assert_eq!(job.run(Append, query(job.pays("new").union(job.pays("more")))), [4]);
}

#[test]
fn closed_windows_stay_closed_when_a_watermark_is_put_before_them_and_taken_away() {
    let job = Project::new();
    for (round, has_second) in [false, true, false].into_iter().enumerate() {
        let (mut pays, start) = (job.timed("in"), 100 * round as i64);
        if has_second {
            let timed = pays.event_time(|pay| Timestamp::from_secs(pay.second));
            pays = timed.watermark(|pay| Timestamp::from_secs(pay.second), secs(5));
        }
        // After the first round, the row at 0 is late.
        job.put("in", &["a,b,1,,0", &format!("a,b,1,,{}", start + 100)]);
        let counts = stream_query! { from p in pays; window tumbling(10s); aggregate n = count(); select (window.start.as_secs(), n); };
        assert_eq!(job.run(Append, counts), [(start, 1)]);
    }
}
