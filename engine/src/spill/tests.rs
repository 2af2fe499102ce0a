use std::collections::BTreeMap;

use penstock_core::chunk::KeyRef;
use penstock_core::state::{Cold, Entry, EntryKind, rank};

use super::SpillStore;

type Model = BTreeMap<Vec<u8>, (i64, Vec<u8>)>;

fn into(model: &mut Model) -> impl FnMut(Entry<'_>) -> penstock_core::error::Result<()> {
    |Entry { key, due, value, .. }| {
        let twice = model.insert(key.to_vec(), (due, value.unwrap().to_vec()));
        assert_eq!(twice, None);
        Ok(())
    }
}

#[test]
fn the_store_holds_what_a_plain_map_holds() {
    let folder = tempfile::tempdir().unwrap();
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut store, mut model, mut now) =
            (SpillStore::new(folder.path().into()), Model::new(), 0);
        for _ in 0..60 {
            let count = random.usize(..1500);
            let mut keys: Vec<_> = (0..count).map(|_| random.u16(..).to_string()).collect();
            keys.sort_by_key(|key| rank(KeyRef::new(key.as_bytes()).hash));
            let refs: Vec<_> = keys.iter().map(|key| KeyRef::new(key.as_bytes())).collect();
            let (mut taken, mut expected) = (Model::new(), Model::new());
            store.take(&refs, &mut into(&mut taken)).unwrap();
            expected.extend(keys.iter().filter_map(|key| model.remove_entry(key.as_bytes())));
            now += random.i64(0..20);
            while store.next_due().is_some_and(|due| due <= now) {
                store.take_due(now, &mut into(&mut taken)).unwrap();
            }
            expected.extend(model.extract_if(.., |_, (due, _)| *due <= now));
            assert_eq!(taken, expected, "seed {seed}");

            keys.dedup();
            let mut fill = |take: penstock_core::state::EachEntry<'_>| {
                keys.iter().try_for_each(|key| {
                    let len = if random.u16(..500) == 0 { 20_000 } else { random.usize(..60) };
                    let (due, value) = (now + random.i64(1..600), vec![random.u8(..); len]);
                    let entry = Entry {
                        key: key.as_bytes(),
                        kind: EntryKind::Value,
                        due,
                        value: Some(&value),
                    };
                    into(&mut model)(entry).and_then(|()| take(entry))
                })
            };
            store.store(keys.len(), &mut fill).unwrap();
        }
        let (mut all, mut from) = (Model::new(), Some(0));
        while let Some(at) = from {
            from = store.scan(at, &mut into(&mut all)).unwrap();
        }
        assert!(all == model, "seed {seed}");
        assert!(store.files.len() < 20, "{} files have not been merged", store.files.len());
        assert_eq!(folder.path().read_dir().unwrap().count(), 0, "a crash would leave files");
    }
}
