//! Which fill a DataFusion cache keeps.

#[path = "../../../crates/datafusion/src/cache/slot.rs"]
mod slot;

use crate::mutex::Mutex;
use loom::sync::atomic::{AtomicU64, Ordering::SeqCst};
use loom::thread::spawn;
use slot::{AttemptId, FillLookup, FillSlot, VersionedSlot};
use std::sync::Arc;

/// A cache of a source whose rows are one number. An attempt is its id and the rows it will give.
struct Cache {
    slot: FillSlot<u64, (AttemptId, Arc<u64>)>,
    source: AtomicU64,
}

impl Cache {
    fn new() -> Arc<Self> {
        Arc::new(Self { slot: FillSlot::empty(), source: AtomicU64::new(1) })
    }

    fn query(&self) -> Arc<u64> {
        let epoch = self.slot.epoch();
        let planned = Arc::new(self.source.load(SeqCst));
        match self.slot.find(epoch, |id| (id, planned)) {
            FillLookup::Rows(rows) => rows,
            FillLookup::Attempt(attempt) => {
                self.slot.finish(attempt.0, Some(attempt.1.clone()));
                attempt.1.clone()
            }
        }
    }

    fn query_elsewhere(self: &Arc<Self>) -> loom::thread::JoinHandle<Arc<u64>> {
        let cache = self.clone();
        spawn(move || cache.query())
    }
}

#[test]
fn queries_that_race_share_one_fill() {
    loom::model(|| {
        let cache = Cache::new();
        let other = cache.query_elsewhere();
        assert!(Arc::ptr_eq(&cache.query(), &other.join().unwrap()));
    });
}

#[test]
fn a_fill_against_a_change_of_its_source() {
    loom::model(|| {
        let cache = Cache::new();
        let early = cache.query_elsewhere();
        cache.source.store(2, SeqCst);
        cache.slot.clear();
        assert_eq!(*cache.query(), 2);
        early.join().unwrap();
        assert_eq!(cache.slot.rows().as_deref(), Some(&2));
    });
}

#[test]
fn two_scans_that_find_one_fill_damaged_keep_the_next() {
    loom::model(|| {
        let cache = Cache::new();
        let (damaged, elsewhere) = (cache.query(), cache.clone());
        let seen = damaged.clone();
        let other = spawn(move || elsewhere.slot.forget(&seen));
        cache.slot.forget(&damaged);
        let rebuilt = cache.query();
        other.join().unwrap();
        assert!(!Arc::ptr_eq(&rebuilt, &damaged) && Arc::ptr_eq(&rebuilt, &cache.query()));
    });
}

#[test]
fn a_query_gets_the_rows_of_the_version_that_it_has_seen() {
    loom::model(|| {
        let slots = Arc::new(VersionedSlot::new(0));
        let query = |slots: &VersionedSlot<u64, u64, (AttemptId, Arc<u64>)>, version| {
            let slot = slots.of(version);
            let rows = match slot.find(slot.epoch(), |id| (id, Arc::new(version))) {
                FillLookup::Rows(rows) => rows,
                FillLookup::Attempt(attempt) => {
                    slot.finish(attempt.0, Some(attempt.1.clone()));
                    attempt.1.clone()
                }
            };
            assert_eq!(*rows, version);
        };
        let elsewhere = slots.clone();
        let early = spawn(move || query(&elsewhere, 1));
        query(&slots, 2);
        early.join().unwrap();
        query(&slots, 2);
        assert_eq!(slots.latest().rows().as_deref(), Some(&2));
    });
}
