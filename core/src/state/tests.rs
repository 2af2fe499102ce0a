use std::collections::BTreeMap;
use std::sync::Arc;

use super::{
    BySerde, Collection, Item, Items, LayerWriter, Merge, NEVER, Pages, Pieces, StateMap, Table,
    Visit,
};
use crate::chunk::KeyRef;
use crate::codec::worker_of;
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

fn load(layers: &[Layer], name: &str, into: &mut dyn Table) -> Result<()> {
    let mut merge = merged(layers, true)?;
    while let Some(table) = merge.next_table()? {
        while table.name == name
            && let Some(entry) = merge.next_entry()?
        {
            into.load(entry)?;
        }
    }
    Ok(())
}

fn restored(layers: &[Layer]) -> Result<Model> {
    let mut map = StateMap::<u32>::default();
    load(layers, "t", &mut map)?;
    let key = |id| map.key(id).first().copied().unwrap_or(0);
    Ok(map.ids().map(|id| (key(id), (map.due(id), *map.get(id)))).collect())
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
                    let found = map.find(KeyRef::new(&key)).unwrap();
                    let id = found.unwrap_or_else(|| map.insert(KeyRef::new(&key), 0));
                    let due = if step % 7 == 0 { NEVER } else { now + random.i64(1..300_000) };
                    *map.edit(id).1 = step;
                    map.set_due(id, due);
                    model.insert(key[0], (due, step));
                }
                5 => {
                    let removed = map.find(KeyRef::new(&key)).unwrap().map(|id| map.remove(id));
                    assert_eq!(removed, model.remove(&key[0]).map(|(_, value)| value));
                }
                6 | 7 => {
                    now += random.i64(0..50_000);
                    map.remove_expired(now).unwrap();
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
                        while let Some(table) = merge.next_table().unwrap() {
                            writer.table(&table.name, table.expired_through);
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

/// A sub-key, and a number that tells the item from the others.
type Pair = (u16, u32);

impl Item for Pair {
    type SubKey = u16;

    fn sub_key(&self) -> &u16 {
        &self.0
    }
}

/// One key with a collection, and the layers that it has been saved in.
struct Tree {
    roots: StateMap<Collection<Pair>>,
    pages: Pages<Collection<Pair>>,
    layers: Vec<Layer>,
}

const KEY: &[u8] = b"key";

impl Tree {
    fn restored(layers: Vec<Layer>) -> Self {
        let codec = Arc::new(BySerde { rows: Collection::len, heap: Collection::heap });
        let (mut roots, mut pages) = (StateMap::with_codec(codec), Collection::pages());
        load(&layers, "roots", &mut roots).unwrap();
        load(&layers, "pages", pages.table()).unwrap();
        Self { roots, pages, layers }
    }

    fn items(&mut self) -> Items<'_, Pair> {
        let found = self.roots.find(KeyRef::new(KEY)).unwrap();
        let id =
            found.unwrap_or_else(|| self.roots.insert(KeyRef::new(KEY), Collection::default()));
        let (key, root) = self.roots.edit(id);
        Items { key, root, pages: &mut self.pages }
    }

    /// Gives the size of the changes.
    fn save(&mut self) -> usize {
        let mut delta = Vec::new();
        self.roots.save("roots", &mut delta).unwrap();
        self.pages.table().save("pages", &mut delta).unwrap();
        self.layers.push(layer(|writer| writer.sort(std::slice::from_ref(&delta)).unwrap()));
        delta.len()
    }

    fn all(&mut self) -> Vec<Pair> {
        let mut all = Vec::new();
        let each = |item: &mut Pair| {
            all.push(*item);
            Ok(Visit::Next)
        };
        self.items().scan(|_| false, each).unwrap();
        all
    }
}

/// Does one random thing to both. Sub-keys are below `spread`.
fn change_both(tree: &mut Tree, model: &mut Vec<Pair>, random: &mut fastrand::Rng, spread: u16) {
    let (from, mut items) = (random.u16(..spread), tree.items());
    let start = model.partition_point(|item| item.0 < from);
    let until = from.saturating_add(random.u16(..spread.div_ceil(8)));
    match random.u8(..6) {
        0 | 1 => {
            let (in_order, mut new) = (random.bool(), Vec::new());
            for n in 0..random.u16(..900) {
                let sub_key = if in_order { (from + n) % spread } else { random.u16(..spread) };
                let item = (sub_key, random.u32(..));
                new.push(item);
                model.insert(model.partition_point(|other| other.0 <= sub_key), item);
            }
            if random.bool() {
                new.sort_by_key(|item| item.0);
                items.insert_sorted(new.into_iter()).unwrap();
            } else {
                new.into_iter().for_each(|item| items.insert(item).unwrap());
            }
        }
        2 => {
            let mut taken = Vec::new();
            let take = |item| {
                taken.push(item);
                Ok(())
            };
            items.remove_while(|key| *key < from, |item| item.0 < until, take).unwrap();
            let end = model.partition_point(|item| item.0 < until);
            assert_eq!(taken, Vec::from_iter(model.drain(start..end)));
        }
        3 => {
            let visit = |(key, n): &mut Pair| match *n % 3 {
                _ if *key >= until => Visit::Stop,
                0 => Visit::Remove,
                1 => Visit::Next,
                _ => {
                    *n /= 2;
                    Visit::Changed
                }
            };
            items.scan(|key| *key < from, |item| Ok(visit(item))).unwrap();
            model.retain_mut(|item| item.0 < from || !matches!(visit(item), Visit::Remove));
        }
        4 => {
            let first = items.first(|key| *key < from, |item| *item).unwrap();
            assert_eq!(first, model.get(start).copied());
        }
        _ => {
            let expected = first_is(from, &model[start..]).then(|| model.remove(start));
            assert_eq!(items.remove(&from).unwrap(), expected);
        }
    }
    assert_eq!(items.root.len(), model.len());
}

fn first_is(sub_key: u16, items: &[Pair]) -> bool {
    items.first().is_some_and(|item| item.0 == sub_key)
}

#[test]
fn a_collection_holds_what_a_sorted_list_holds_through_saves_and_restores() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let spread = [1, 40, 30_000][seed as usize % 3];
        // It starts as a key of format 1 does: one list of any length, in any order.
        let mut model: Vec<Pair> =
            (0..random.u32(..5000)).map(|n| (random.u16(..spread), n)).collect();
        let mut tree = Tree::restored(Vec::new());
        *tree.items().root = Collection::of(model.clone());
        model.sort_by_key(|item| item.0);
        for _ in 0..10 {
            (0..8).for_each(|_| change_both(&mut tree, &mut model, &mut random, spread));
            tree.save();
            if random.u8(..3) == 0 {
                tree = Tree::restored(tree.layers);
            }
            assert!(tree.all() == model, "seed {seed}");
        }
        tree.items().clear().unwrap();
        tree.save();
        let mut tree = Tree::restored(tree.layers);
        assert_eq!((tree.all(), tree.pages.table().memory()), (Vec::new(), 0), "seed {seed}");
    }
}

#[test]
fn items_that_come_in_order_take_no_more_room_for_coming_together() {
    let memory = |together: usize| {
        let (mut tree, all) = (Tree::restored(Vec::new()), Vec::from_iter((0..20_000).zip(0..)));
        for some in all.chunks(together) {
            tree.items().insert_sorted(some.iter().copied()).unwrap();
        }
        tree.save();
        tree.pages.table().memory()
    };
    for together in [70, 300, 1000] {
        assert!(memory(together) <= memory(1) * 21 / 20, "{together} at a time");
    }
}

#[test]
fn sub_keys_stay_unique_where_items_are_merged() {
    let (mut tree, mut model) = (Tree::restored(Vec::new()), BTreeMap::<u16, u32>::new());
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..40_000 {
        let sub_key = random.u16(..8000);
        if random.u8(..4) == 0 {
            let removed = tree.items().remove(&sub_key).unwrap();
            assert_eq!(removed, model.remove_entry(&sub_key));
        } else {
            let count = |old: &mut Pair, _| {
                old.1 += 1;
                Ok(())
            };
            tree.items().insert_or_merge((sub_key, 1), count).unwrap();
            *model.entry(sub_key).or_default() += 1;
        }
    }
    assert!(tree.all() == Vec::from_iter(model));
}

#[test]
fn one_more_item_saves_a_few_pages_which_are_all_on_the_worker_of_their_key() {
    let mut tree = Tree::restored(Vec::new());
    (0..100_000).for_each(|n| tree.items().insert((n as u16, n)).unwrap());
    assert!(tree.save() > 500_000);
    tree.items().insert((7, 7)).unwrap();
    let saved = tree.save();
    assert!(saved < 4096, "{saved} bytes");

    let (mut merge, workers) = (merged(&tree.layers, true).unwrap(), crate::codec::KEY_GROUPS);
    while merge.next_table().unwrap().is_some() {
        while let Some(entry) = merge.next_entry().unwrap() {
            assert_eq!(worker_of(entry.hash(), workers), worker_of(KeyRef::new(KEY).hash, workers));
        }
    }
}
