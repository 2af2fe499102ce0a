//! Writes a case as Rust.

use super::Case;

/// The rows, streams and functions that the cases use. It comes after them.
pub(super) const SUPPORT: &str = include_str!("support.rs.in");

const EVENT_TIME: &str = ".event_time(time)";

fn join(sort: &str, kind: &str, timed: bool) -> Option<String> {
    let (bare, kind) = kind.strip_suffix("_bare").map_or((false, kind), |kind| (true, kind));
    let marker = ["Inner", "Left", "Right", "Full", "Semi", "Anti"]
        .into_iter()
        .find(|marker| marker.to_lowercase() == kind)?;
    let (before, right, within) = match (sort, bare) {
        ("static", false) => ("", "table()", ""),
        ("join", false) => ("", "watermarked()", ""),
        ("range", _) => {
            let right = if bare { "stream().event_time(time)" } else { "watermarked()" };
            (if timed { "" } else { EVENT_TIME }, right, ".within(range())")
        }
        _ => return None,
    };
    let row = if matches!(kind, "semi" | "anti") { "left_only" } else { kind };
    Some(format!(
        "{before}.group_by(key).join({marker}, {right}.group_by(key)){within}.select({row})"
    ))
}

/// The calls for one step. `timed` says whether the rows have event time, which a window or a
/// range join is given first if they do not.
fn step(name: &str, timed: &mut bool) -> Option<String> {
    let total = ".agg(\"sum\", sum(), value)";
    let windowed = |key: &str, windows: &str| {
        format!(
            "{}.group_by({key}).window({windows}){total}.select(windowed)",
            if *timed { "" } else { EVENT_TIME }
        )
    };
    let calls = match name {
        "watermark" => ".watermark(time, secs(10))".to_owned(),
        "filter" => ".filter(wanted)".to_owned(),
        "map" => ".map(next_value)".to_owned(),
        "map_time" => ".map(next_second)".to_owned(),
        "flat_map" => ".flat_map(twice)".to_owned(),
        "union_stream" => ".union(stream())".to_owned(),
        "union_watermarked" => ".union(watermarked())".to_owned(),
        "union_static" => ".union(table())".to_owned(),
        "agg_global" => format!(".agg(\"n\", count(), unit){total}.agg(\"time\", max(), time).select(overall)"),
        "agg_key" => format!(".group_by(key){total}.agg(\"time\", max(), time).select(by_key)"),
        "agg_distinct" => ".group_by(key).agg(\"n\", count_distinct(), value).agg(\"time\", max(), time).select(by_key)".to_owned(),
        "agg_tumbling" => windowed("key", "tumbling(secs(10))"),
        "agg_sliding" => windowed("key", "sliding(secs(10), secs(5))"),
        "agg_session" => windowed("key", "session_window(secs(5))"),
        "agg_session_global" => windowed("unit", "session_window(secs(5))"),
        "dedup_key" => ".group_by(key).distinct()".to_owned(),
        "dedup_key_time" => ".group_by(key_and_time).distinct()".to_owned(),
        "dedup_within" => ".group_by(key).distinct_within_watermark()".to_owned(),
        "sort" => ".order_by(rank)".to_owned(),
        "limit" => ".limit(5)".to_owned(),
        "process" | "state_append" | "state_update" => ".group_by(key).process(calls::<NoTimers>())".to_owned(),
        "state_append_clock" | "state_update_clock" => ".group_by(key).process(calls::<ClockTimers>())".to_owned(),
        "process_event" | "state_append_event" | "state_update_event" => ".group_by(key).process(calls::<EventTimers>())".to_owned(),
        _ => name.split_once('_').and_then(|(sort, kind)| join(sort, kind, *timed))?,
    };
    *timed =
        name != "union_stream" && (*timed || name == "watermark" || calls.starts_with(EVENT_TIME));
    Some(calls)
}

/// The case as a function on one line.
pub(super) fn function(number: usize, case: &Case) -> Result<String, String> {
    let mut timed = false;
    let steps = case
        .steps
        .iter()
        .map(|name| step(name, &mut timed).ok_or_else(|| format!("unknown step `{name}`")));
    let steps = steps.collect::<Result<String, _>>()?;
    let mode = match &*case.mode {
        "append" => "Append",
        "update" => "Update",
        "complete" => "Complete",
        other => return Err(format!("unknown mode `{other}`")),
    };
    let trigger = match &*case.trigger {
        "micro_batch" => "processing_time",
        known @ ("continuous" | "real_time") => known,
        other => return Err(format!("unknown trigger `{other}`")),
    };
    let writer = format!(
        ".write_stream().output_mode({mode}).trigger(Trigger::{trigger}(secs(1))).sink(Noop).start()"
    );
    Ok(format!("pub fn case{number}() -> Started {{ stream(){steps}{writer} }}\n"))
}
