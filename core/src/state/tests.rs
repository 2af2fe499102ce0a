use std::collections::BTreeMap;

use super::{NEVER, StateMap, Table};
use crate::chunk::KeyRef;
use crate::state::{merge, sections};

type Model = BTreeMap<u8, (i64, u32)>;

fn restored(deltas: &[Vec<u8>]) -> Model {
    let parts: Vec<_> = deltas.iter().map(|delta| vec![&delta[..]]).collect();
    let (merged, mut map) = (merge(&parts, true).unwrap(), StateMap::<u32>::default());
    for section in sections(&merged).unwrap() {
        section.for_each(|entry| map.load(entry)).unwrap();
    }
    map.ids().map(|id| (map.get(id).0.bytes[0], (map.due(id), *map.get(id).1))).collect()
}

#[test]
fn saved_and_compacted_deltas_restore_what_a_plain_map_holds() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut map, mut model) = (StateMap::<u32>::default(), Model::new());
        let (mut deltas, mut now) = (Vec::new(), 0);
        for step in 0..400 {
            let key = [random.u8(..20)];
            match random.u8(..10) {
                0..5 => {
                    let id = map.find_or_insert(KeyRef::new(&key), || 0);
                    let due = if step % 7 == 0 { NEVER } else { now + random.i64(1..300_000) };
                    *map.edit(id).1 = step;
                    map.set_due(id, due);
                    model.insert(key[0], (due, step));
                }
                5 => {
                    let removed = map.find(KeyRef::new(&key)).map(|id| map.remove(id));
                    assert_eq!(removed, model.remove(&key[0]).map(|(_, value)| value));
                }
                6 | 7 => {
                    now += random.i64(0..50_000);
                    map.remove_due(now);
                    model.retain(|_, (due, _)| *due > now);
                    assert_eq!(map.ids().count(), model.len(), "seed {seed}");
                }
                8 => {
                    deltas.push(Vec::new());
                    map.save("t", deltas.last_mut().unwrap()).unwrap();
                    assert_eq!(restored(&deltas), model, "seed {seed}");
                    assert_eq!(map.rows(), model.len() as u64, "seed {seed}");
                }
                _ => {
                    let from = random.usize(..=deltas.len());
                    let parts: Vec<_> = deltas[from..].iter().map(|d| vec![&d[..]]).collect();
                    let merged = merge(&parts, from == 0).unwrap();
                    deltas.splice(from.., [merged]);
                }
            }
        }
    }
}
