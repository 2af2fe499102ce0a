//! What must not compile, and the words in which the compiler says so.
//!
//! `ui/<mistake>.rs` fails as `ui/<mistake>.stderr` shows. `ui/<mistake>.ok.rs` is its nearest legal
//! neighbour, so that no rule passes by refusing everything. The neighbours are modules of this
//! binary, because trybuild would link a program for each. `TRYBUILD=overwrite`, with
//! `--ignored`, renews the snapshots.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

#[allow(dead_code)]
#[path = "../../ui/fixtures/mod.rs"]
mod fixtures;

#[allow(dead_code)]
#[path = "../../ui/legal/mod.rs"]
mod legal;

macro_rules! cases {
    ($($case:ident)*) => {
        const CASES: &[&str] = &[$(stringify!($case)),*];

        $(
            #[allow(dead_code)]
            #[deny(unused_variables, unused_mut, unused_parens, unused_braces, unused_must_use)]
            mod $case {
                use super::fixtures::*;

                include!(concat!("../../ui/", stringify!($case), ".ok.rs"));
            }
        )*
    };
}

cases! {
    aggregate_of_other_type
    append_running_total
    as_of_full_join
    as_of_without_watermark
    await_outside_let
    bad_duration_unit
    changes_after_sink
    changes_continuous
    changes_in_append_mode
    changes_into_call
    changes_into_latest
    changes_into_limit
    changes_into_over
    changes_into_plain_sink
    changes_into_process
    changes_into_sessions
    collect_stream
    complete_stream_join
    complete_union_with_aggregate
    complete_without_aggregate
    continuous_with_state
    count_star
    default_mode_running_total
    derive_with_unknown_attribute
    derive_without_serde
    distinct_within_without_watermark
    event_time_not_a_timestamp
    event_timers_without_watermark
    field_not_a_record
    fields_of_hidden_record
    files_in_update_mode
    files_in_update_mode_by_methods
    flights_without_watermark
    float_join_key
    float_key
    float_key_by_methods
    float_key_in_record
    float_key_in_tuple
    foreach_batch_continuous
    frame_before_aggregate
    join_keys_differ
    join_keys_differ_by_methods
    join_within_session
    join_within_without_event_time
    lag_in_aggregate
    max_without_order
    missing_semicolon
    missing_semicolon_after_let
    missing_semicolon_after_window
    misspelt_aggregator
    misspelt_clause
    misspelt_field
    mode_as_string
    mode_given_up
    mode_of_generic_shape
    name_dropped_by_aggregate
    name_dropped_in_format_string
    no_sink
    outer_join_without_bound
    outer_join_without_watermark
    over_without_frame
    over_without_watermark
    processor_takes_other_rows
    real_time_complete
    real_time_limit
    row_not_data
    second_watermark
    select_first
    set_timer_without_event_timers
    shape_in_signature
    sink_without_complete_mode
    slide_longer_than_window
    sort_without_aggregate
    sql_and
    sql_between
    sum_of_string
    table_join_within
    table_preserved_by_methods
    table_preserved_on_left
    table_preserved_on_right
    time_order_without_watermark
    top_without_order
    top_without_watermark
    type_error_in_clause
    unbounded_state
    union_of_other_rows
    union_with_table
    update_after_chained_aggregates
    update_limit
    update_outer_join
    update_sessions
    update_sorted
    update_top
    value_not_data
    value_used_by_two_steps
    weaken_to_stronger
    where_not_bool
    window_in_group_by
    window_without_event_time
    window_without_event_time_by_methods
    write_hidden_shape
    write_table
    zero_window
}

fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

#[test]
#[ignore = "it is slow, so .ci/run runs it apart"]
fn each_mistake_reads_as_its_snapshot() {
    let cases = trybuild::TestCases::new();
    CASES.iter().for_each(|case| cases.compile_fail(format!("ui/{case}.rs")));
}

#[test]
fn each_mistake_gives_one_error() {
    for case in CASES {
        let snapshot = fs::read_to_string(path(&format!("ui/{case}.stderr"))).unwrap();
        let starts = |line: &&str| line.starts_with("error") || line.starts_with("warning");
        // Only a warning can add the way out to an error that is rustc's own.
        let expected = if *case == "fields_of_hidden_record" { 2 } else { 1 };
        assert_eq!(snapshot.lines().filter(starts).count(), expected, "{case}:\n{snapshot}");
    }
}

#[test]
fn each_case_has_a_neighbour_and_a_place_in_the_docs() {
    let found: BTreeSet<_> = fs::read_dir(path("ui"))
        .unwrap()
        .map(|entry| entry.unwrap())
        .filter(|entry| entry.path().is_file())
        .map(|entry| entry.file_name().into_string().unwrap())
        .collect();
    let files = |case| ["rs", "ok.rs", "stderr"].map(|ending| format!("{case}.{ending}"));
    assert_eq!(found, CASES.iter().flat_map(files).collect());

    let rules = fs::read_to_string(path("../docs/rules.md")).unwrap();
    for case in CASES {
        assert!(rules.contains(&format!("`{case}`")), "docs/rules.md does not name `{case}`");
    }
}
