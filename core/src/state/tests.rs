use std::collections::BTreeMap;

use super::{LayerWriter, Merge, NEVER, Pieces, StateMap, Table};
use crate::chunk::KeyRef;
use crate::error::Result;

type Model = BTreeMap<u8, (i64, u32)>;

/// A layer's pieces.
type Layer = Vec<Vec<u8>>;

/// Pieces are tiny, so that tables are cut at every kind of place.
fn layer(fill: impl FnOnce(&mut LayerWriter<&mut dyn FnMut(Vec<u8>) -> Result<()>>)) -> Layer {
    let mut pieces = Vec::new();
    let mut put = |piece| {
        pieces.push(piece);
        Ok(())
    };
    let mut writer = LayerWriter::new(60, &mut put as _);
    fill(&mut writer);
    writer.finish().unwrap();
    pieces
}

fn merged(layers: &[Layer], from_nothing: bool) -> Result<Merge> {
    let pieces = |layer: &Layer| Box::new(layer.clone().into_iter().map(Ok)) as Pieces;
    Merge::new(layers.iter().map(pieces).collect(), from_nothing)
}

fn restored(layers: &[Layer]) -> Result<Model> {
    let (mut merge, mut map) = (merged(layers, true)?, StateMap::<u32>::default());
    while let Some((table, _)) = merge.next_table()? {
        while table == "t"
            && let Some(entry) = merge.next_entry()?
        {
            map.load(entry)?;
        }
    }
    let key = |id| map.key(id).first().copied().unwrap_or(0);
    Ok(map.ids().map(|id| (key(id), (map.due(id), *map.get(id).1))).collect())
}

/// Saves `map` between two other tables.
fn saved(map: &mut StateMap<u32>, noise: u8) -> Layer {
    let mut deltas = vec![Vec::new(); 3];
    map.save("t", &mut deltas[0]).unwrap();
    for (name, delta) in ["u", "s"].into_iter().zip(&mut deltas[1..]) {
        let mut other = StateMap::<u32>::default();
        (0..noise).for_each(|key| _ = other.insert(KeyRef::new(&[key]), 0));
        other.save(name, delta).unwrap();
    }
    layer(|writer| writer.sort(&deltas).unwrap())
}

#[test]
fn garbage_is_an_error_or_some_state_and_no_panic() {
    let mut map = StateMap::<u32>::default();
    (0..30).for_each(|key| _ = map.insert(KeyRef::new(&[key]), 1000));
    let (good, mut random, mut errors) = (saved(&mut map, 3), fastrand::Rng::with_seed(1), 0);
    for _ in 0..5000 {
        let mut bad = good.clone();
        let piece = &mut bad[random.usize(..good.len())];
        let at = random.usize(..piece.len());
        match random.u8(..3) {
            0 => piece.truncate(at),
            1 => piece[at] = random.u8(..),
            _ => random.fill(&mut piece[at..]),
        }
        errors += u32::from(restored(&[good.clone(), bad]).is_err());
    }
    assert!(errors > 2500, "only {errors} were noticed");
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
                    map.remove_due(now).unwrap();
                    model.retain(|_, (due, _)| *due > now);
                    assert_eq!(map.ids().count(), model.len(), "seed {seed}");
                }
                8 => {
                    deltas.push(saved(&mut map, random.u8(..8)));
                    assert_eq!(restored(&deltas).unwrap(), model, "seed {seed}");
                    assert_eq!(map.rows(), model.len() as u64, "seed {seed}");
                }
                _ => {
                    let from = random.usize(..=deltas.len());
                    let mut merge = merged(&deltas[from..], from == 0).unwrap();
                    let merged = layer(|writer| {
                        while let Some((table, mark)) = merge.next_table().unwrap() {
                            writer.table(&table, mark);
                            while let Some(entry) = merge.next_entry().unwrap() {
                                writer.push(entry).unwrap();
                            }
                        }
                    });
                    deltas.splice(from.., [merged]);
                }
            }
        }
    }
}
