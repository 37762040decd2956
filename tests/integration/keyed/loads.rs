//! Loads that several callers miss at once.

use super::*;
use crate::support::run_together;
use forebay::Error;
use futures_lite::future::{block_on, pending, poll_once};
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier};

fn cache() -> Cache {
    small(1).build().unwrap().keyed_cache("loads").open().unwrap()
}

async fn loaded(text: &'static str) -> Result<Bytes, Error> {
    Ok(text.into())
}

#[test]
fn threads_and_tasks_that_miss_share_one_load() {
    let (cache, loads, start) = (cache(), Arc::new(AtomicUsize::new(0)), Arc::new(Barrier::new(6)));
    run_together((0..6).map(|caller| {
        let (cache, loads, start) = (cache.clone(), loads.clone(), start.clone());
        move || {
            for key in 0..50 {
                let load = || {
                    loads.fetch_add(1, Relaxed);
                    Ok::<_, Error>(value(key, KIB))
                };
                start.wait();
                let found = match caller % 2 {
                    0 => cache.get_or_load(&key, load),
                    _ => block_on(cache.get_or_load_async(&key, async { load() })),
                };
                assert_eq!(found.unwrap(), value(key, KIB));
            }
        }
    }));
    assert_eq!((loads.load(Relaxed), cache.summary().misses), (50, 50));
}

#[test]
fn a_load_that_fails_or_is_dropped_leaves_the_key_to_the_next() {
    let cache = cache();
    let failure = cache.get_or_load(&0, || Err(anyhow::anyhow!("no network")));
    assert_eq!(failure.unwrap_err().to_string(), "no network");

    let mut stalled = Box::pin(cache.get_or_load_async::<Error>(&0, pending()));
    let mut waiting = pin!(cache.get_or_load_async(&0, loaded("second")));
    assert!(block_on(poll_once(&mut stalled)).is_none());
    assert!(block_on(poll_once(&mut waiting)).is_none());
    drop(stalled);
    assert_eq!(block_on(waiting).unwrap(), "second");
    assert_eq!(block_on(cache.get_async(&0)).unwrap().unwrap(), "second");
}

#[test]
fn a_load_does_not_undo_a_change_that_overtakes_it() {
    let cache = cache();
    let overtaken = |key, change: &dyn Fn()| {
        let load = || {
            change();
            Ok::<_, Error>("old".into())
        };
        assert_eq!(cache.get_or_load(&key, load).unwrap(), "old");
        cache.get(&key).unwrap()
    };
    assert_eq!(overtaken(0, &|| _ = block_on(cache.remove_async(&0)).unwrap()), None);
    assert_eq!(overtaken(1, &|| cache.clear().unwrap()), None);
    let insert = || block_on(cache.insert_async(&2, &"new".into())).unwrap();
    assert_eq!(overtaken(2, &insert).unwrap(), "new");
}

#[test]
fn a_load_that_needs_its_own_key_fails() {
    let cache = cache();
    let blocking = cache.get_or_load(&0, || cache.get_or_load(&0, || block_on(loaded("inner"))));
    let awaited =
        block_on(cache.get_or_load_async(&0, cache.get_or_load_async(&0, loaded("inner"))));
    assert_eq!([blocking, awaited].map(|it| it.unwrap_err().kind()), [ErrorKind::Deadlock; 2]);
}
