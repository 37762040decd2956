//! A keyed cache: one load for all who miss, changes that overtake a load, and forgetting.

use forebay::{Error, KeyedCache, Store};
use forebay_loom_tests::harness::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

fn open(store: &Store) -> KeyedCache<u8> {
    store.keyed_cache("model").open().unwrap()
}

#[test]
fn those_who_miss_one_key_share_one_load() {
    shallow_model(|store| {
        let (cache, loads) = (open(store), Arc::new(AtomicUsize::new(0)));
        let load = {
            let loads = loads.clone();
            move || Ok::<_, Error>(vec![loads.fetch_add(1, Relaxed) as u8].into())
        };
        let (shared, its_load) = (cache.clone(), load.clone());
        let other = spawn(move || shared.get_or_load(&0, its_load).unwrap());
        let own = cache.get_or_load(&0, load).unwrap();
        assert_eq!((own, loads.load(Relaxed)), (other.join().unwrap(), 1));
    });
}

#[test]
fn a_load_never_puts_back_what_an_insert_has_replaced() {
    shallow_model(|store| {
        let cache = open(store);
        let shared = cache.clone();
        let load = || Ok::<_, Error>("old".into());
        let loader = spawn(move || drop(shared.get_or_load(&0, load).unwrap()));
        cache.insert(&0, &"new".into()).unwrap();
        loader.join().unwrap();
        assert_eq!(cache.get(&0).unwrap().unwrap(), "new");
    });
}

#[test]
fn a_value_is_not_forgotten_under_its_reader() {
    shallow_model(|store| {
        let cache = open(store);
        cache.insert(&0, &vec![1; LEN].into()).unwrap();
        let shared = cache.clone();
        let reader = spawn(move || shared.get(&0).unwrap().inspect(|it| assert_marked(it, 1)));
        store.account().spill().unwrap();
        drop(reader.join().unwrap());
        store.account().spill().unwrap();
        assert_eq!(cache.get(&0).unwrap(), None);
    });
}
