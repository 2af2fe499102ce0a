/// Sorts times that lie after `now`, and keeps only the greatest of those that are close together
/// for how far off they are. One that is dropped has a kept one at most a sixteenth of its distance
/// after it, and however many times there are, at most 32 stay for each doubling of the distance.
pub fn thin_out(times: &mut Vec<i64>, now: i64) {
    let stretch = |time: i64| {
        let shift = time.saturating_sub(now).max(1).ilog2().saturating_sub(4);
        (shift, time >> shift)
    };
    times.sort_unstable_by(|a, b| b.cmp(a));
    times.dedup_by_key(|time| stretch(*time));
    times.reverse();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_times_stay_and_each_has_one_soon_after_it() {
        let (mut random, now) = (fastrand::Rng::with_seed(1), -5_000_000);
        let all: Vec<_> =
            (0..50_000).map(|at| now + 1 + (random.i64(0..1 << 50) >> (at % 50))).collect();
        let mut kept = all.clone();
        thin_out(&mut kept, now);
        assert!(kept.is_sorted() && kept.len() <= 32 * 50, "{}", kept.len());
        for time in all {
            let next = kept[kept.partition_point(|kept| *kept < time)];
            assert!(next - time <= (time - now) / 16, "{time} is followed by {next}");
        }
    }
}
