//! A key, an argument or a time that comes to mean something else is refused, however it is written.

use penstock::prelude::*;

use super::project::*;

macro_rules! records {
    ($($item:item)*) => {$(#[derive(Clone, Debug, Serialize, Deserialize, Record)] $item)*};
}

fn started() -> Project {
    let job = Project::new();
    job.put("in", &["ada,bob,100,1,0"]);
    job
}

#[test]
fn a_name_is_traced_through_patterns_and_selects() {
    let job = started();
    job.run(Update, stream_query! { from Pay { from: who, .. } in job.pays("in"); group by who; aggregate n = count(); select n; });
    let change = ["key was `row.from`, and is now `row.to`"];
    job.refuses(Update, stream_query! { from Pay { to: who, .. } in job.pays("in"); group by who; aggregate n = count(); select n; }, &change);
    job.refuses(Update, stream_query! { from p in job.pays("in"); select r = { who: p.to }; group by r.who; aggregate n = count(); select n; }, &change);
    job.refuses(Update, stream_query! { from p in job.pays("in"); let (_, who) = (&p.from, &p.to); group by who; aggregate n = count(); select n; }, &change);

    job.put("in", &["ada,eve,1,1,0"]);
    let same = stream_query! { from p in job.pays("in"); select r = { payer: p.from, p.cents }; group by r.payer; aggregate n = count(); select n; };
    assert_eq!(job.run(Update, same), [2]);
}

#[test]
fn a_let_may_get_another_formula_but_not_other_inputs() {
    let job = started();
    macro_rules! totals {
        ($p:ident; $($lets:tt)*) => { stream_query! { from $p in job.pays("in"); $($lets)* } };
    }
    job.run(Update, totals!(p; let pair = format!("{}>{}", p.from, p.to); let due = p.cents + 1; group by pair; aggregate n = sum(due); select n;));
    let swapped = totals!(p; let (a, b) = (&p.from, &p.to); let pair = format!("{b}>{a}"); let due = p.cents + 1; group by pair; aggregate n = sum(due); select n;);
    job.refuses(Update, swapped, &["key was `pair(row.from,row.to)`"]);
    let other = totals!(p; let pair = format!("{}>{}", p.from, p.to); let due = p.cents + 1; let net = p.cents - 1; group by pair; aggregate n = sum(net); select n;);
    job.refuses(Update, other, &["was `sum(row.cents)`, and is now `sum(net(row.cents))`"]);

    job.put("in", &["ada,bob,10,1,0"]);
    let raised = totals!(p; let pair = format!("{}>{}", p.from, p.to); let due = p.cents + 2; group by pair; aggregate n = sum(due); select n;);
    assert_eq!(job.run(Update, raised), [101 + 12]);
}

#[test]
fn lookups_may_be_added_and_reordered_but_not_taken_for_each_other() {
    let job = started();
    let names =
        || job.session.table_of(["ada", "bob"].map(|id| (id.to_owned(), id.to_uppercase())));
    job.run(
        Update,
        stream_query! {
            from p in job.pays("in"); join payer in names() on p.from == payer.0;
            group by name = payer.1; aggregate n = count(); select (name, n);
        },
    );
    let by_payee = stream_query! {
        from p in job.pays("in"); join payee in names() on p.to == payee.0; join payer in names() on p.from == payer.0;
        group by name = payee.1; aggregate n = count(); select (name, n);
    };
    job.refuses(Update, by_payee, &["key was `joined(row.from).1`"]);

    job.put("in", &["ada,bob,1,1,0"]);
    let by_payer = stream_query! {
        from p in job.pays("in"); join payee in names() on p.to == payee.0; join who in names() on p.from == who.0;
        group by name = who.1; aggregate n = count(); select (name, n);
    };
    assert_eq!(job.run(Update, by_payer), [("ADA".to_owned(), 2)]);
}

#[test]
fn windows_are_not_carried_over_to_another_event_time() {
    let job = started();
    let by_second = stream_query! { from p in job.pays("in"); watermark Timestamp::from_secs(p.second) delay 1h; };
    let by_cents = stream_query! { from p in job.pays("in"); watermark Timestamp::from_secs(p.cents) delay 1h; };
    let counts = |pays: Dataset<Pay, Stream<Watermarked>>| stream_query! { from p in pays; window tumbling(1min); aggregate n = count(); select n; };
    job.run(Update, counts(by_second));
    job.refuses(Update, counts(by_cents), &["event time was `Timestamp::from_secs(row.second)`"]);
}

#[test]
fn an_enum_in_a_key_may_gain_variants_but_not_rename_them() {
    records! {
        enum Before { Gold, Free }
        enum Longer { Trial, Free, Gold }
        #[serde(rename_all = "lowercase")]
        enum Renamed { Gold, Free }
    }
    let job = started();
    macro_rules! counts {
        ($tier:expr) => {
            stream_query! { from p in job.pays("in").map(|pay| (pay.second, Some($tier))); group by p; aggregate n = count(); select n; }
        };
    }
    job.run(Update, counts!(Before::Gold));
    job.refuses(Update, counts!(Renamed::Gold), &["a variant that serde wrote as `Free`"]);
    job.put("in", &["ada,bob,1,1,0"]);
    assert_eq!(job.run(Update, counts!(Longer::Gold)), [2]);
}

#[test]
fn variants_that_serde_writes_alike_are_different_keys() {
    records! {
        enum Failure {
            #[serde(rename(serialize = "failed"))] Timeout,
            #[serde(rename(serialize = "failed"))] Declined,
        }
    }
    let job = started();
    job.put("in", &["ada,bob,1,1,0", "ada,bob,1,1,0"]);
    let counts = stream_query! {
        from p in job.pays("in");
        group by why = if p.cents > 1 { Failure::Timeout } else { Failure::Declined };
        aggregate n = count();
        select (format!("{why:?}"), n);
    };
    assert_eq!(job.run(Update, counts), [("Declined".to_owned(), 2), ("Timeout".to_owned(), 1)]);
}

#[test]
fn a_sketch_does_not_count_a_value_again_as_another_type() {
    let job = started();
    let narrow = job.pays("in").map(|pay| pay.cents as i32);
    job.run(
        Update,
        stream_query! { from x in narrow; aggregate n = approx_count_distinct(x); select n; },
    );
    let wide = job.pays("in").map(|pay| pay.cents);
    let wide = stream_query! { from x in wide; aggregate n = approx_count_distinct(x); select n; };
    job.refuses(Update, wide, &["has counted i32, and not i64"]);
}

#[test]
fn another_processor_takes_the_state_only_if_it_is_told_to() {
    macro_rules! processors {
        ($($name:ident adds |$pay:ident| $amount:expr;)*) => {$(
            struct $name;
            impl Process for $name {
                type Key = ();
                type In = Pay;
                type State = i64;
                type Out = i64;
                type Timers = NoTimers;

                fn on_row(&self, $pay: Pay, cx: &mut Context<Self>) -> Result<(), BoxError> {
                    let total = *cx.state() + $amount;
                    *cx.state() = total;
                    cx.emit(total);
                    Ok(())
                }
            }
        )*};
    }
    processors! { Total adds |pay| pay.cents; Count adds |_pay| 1; }
    let job = started();
    let keyed = || job.pays("in").group_by(|_| ());
    job.run(Append, keyed().process(Total));
    job.refuses(Append, keyed().process(Count), &["was `Total`, and is now `Count`"]);
    job.put("in", &["ada,bob,5,1,0"]);
    assert_eq!(job.run(Append, keyed().process(Count).was("Total")), [101]);
}

#[test]
fn a_source_of_other_rows_in_another_place_does_not_take_the_offsets() {
    let (job, numbers, words) = (Project::new(), MemoryStream::new(), MemoryStream::new());
    numbers.add([1_i64, 2]);
    words.add(["x", "y", "z"].map(str::to_owned));
    job.run(Append, job.session.read_stream().source(numbers).load::<i64>().unwrap());
    let words = job.session.read_stream().source(words).load::<String>().unwrap();
    job.refuses(Append, words, &["it read rows of `i64`, and now reads rows of `String`"]);
}

#[test]
fn a_join_may_stop_reading_one_side() {
    let job = Project::new();
    job.put("b", &["x,y,7,,0"]);
    job.run(Append, stream_query! { from a in job.pays("a"); join b in job.pays("b") on a.to == b.to; select (a.cents, b.cents); });
    job.put("a", &["x,y,1,,0"]);
    let left = stream_query! { from a in job.pays("a"); join b in job.pays("b") on a.to == b.to; select a.cents; };
    assert_eq!(job.run(Append, left), [1]);
}
