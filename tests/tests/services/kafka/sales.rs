//! The sales that the kill tests send through Kafka, and the totals that they must give.

use std::collections::BTreeMap;

use penstock::prelude::*;

use super::rig::Topic;

pub(crate) const PARTITIONS: i64 = 3;
pub(crate) const SALES_A_ROUND: i64 = 300;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sale {
    pub(crate) id: i64,
    pub(crate) shop: String,
    pub(crate) at: Timestamp,
    pub(crate) cents: i64,
}

/// A window's start in seconds, a shop, and its sales and cents.
pub(crate) type Total = (i64, String, i64, i64);

pub(crate) fn sale(id: i64) -> Sale {
    let (shop, at) = (format!("shop-{}", id % 7), Timestamp::from_millis(id * 200));
    Sale { id, shop, at, cents: id * id % 1009 }
}

/// A minute of sales, far more than the watermark's delay, so that a partition that is read late
/// must hold the watermark. Every fourth is sent again, to the next partition.
pub(crate) fn add_round(input: &Topic, round: i64) {
    for partition in 0..PARTITIONS {
        let ids = round * SALES_A_ROUND..(round + 1) * SALES_A_ROUND;
        let is_here = |id: i64| id % PARTITIONS == partition;
        let here = ids.filter(|&id| is_here(id) || id % 4 == 0 && is_here(id + 1));
        input.add(partition as i32, here.map(sale));
    }
}

pub(crate) fn totals_of(rounds: i64) -> Vec<Total> {
    let mut totals = BTreeMap::<_, (i64, i64)>::new();
    for Sale { shop, at, cents, .. } in (0..rounds * SALES_A_ROUND).map(sale) {
        let total = totals.entry((at.as_secs() / 2 * 2, shop)).or_default();
        *total = (total.0 + 1, total.1 + cents);
    }
    totals.into_iter().map(|((start, shop), (sales, cents))| (start, shop, sales, cents)).collect()
}
