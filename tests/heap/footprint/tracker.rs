//! A reservation that follows a collection.

use forebay::{ErrorKind, Footprint, KIB, MIB, Meter, Store, Tracker, footprint};
use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

fn store() -> Store {
    Store::builder().memory(8 * MIB).build().unwrap()
}

#[track_caller]
fn assert_in_step<C: Footprint>(tracker: &Tracker<C>, percent: usize) {
    let (held, heap) = (tracker.reservation().bytes(), footprint(tracker).heap);
    assert!(held.abs_diff(heap) <= 4 * KIB + heap * percent / 100, "{held} held for {heap}");
}

#[test]
fn the_reservation_follows_uneven_items_and_every_doubling() {
    let store = store();
    let mut rows = Tracker::new(store.account(), Vec::new()).unwrap();
    for index in 0..1100 {
        rows.add(vec![0u8; if index == 1000 { MIB } else { 50 }], Vec::push).unwrap();
        assert_in_step(&rows, 0);
    }
    let (rows, reservation) = rows.into_parts();
    assert!(store.account().used() >= footprint(&rows).heap);
    drop(reservation);
    assert_eq!(store.account().used(), 0);
}

#[test]
fn growth_inside_entries_and_replaced_entries_are_caught_up_with() {
    let store = store();
    let mut groups = Tracker::new(store.account(), HashMap::<u32, Vec<u64>>::new()).unwrap();
    let mut latest = Tracker::new(store.account(), BTreeMap::new()).unwrap();
    for index in 0..20_000 {
        groups.add(7, |groups, row| groups.entry(index % 100).or_default().push(row)).unwrap();
        latest.add(vec![0u8; 1000], |latest, row| latest.insert(index % 1000, row)).unwrap();
    }
    assert_in_step(&groups, 2);
    assert_in_step(&latest, 40);
}

#[test]
fn what_items_share_is_charged_once() {
    let store = store();
    let shared = Arc::new(vec![0u8; 3 * MIB]);
    let mut rows = Tracker::new(store.account(), Vec::new()).unwrap();
    (0..1000).for_each(|_| rows.add(shared.clone(), Vec::push).unwrap());
    assert!((3 * MIB..4 * MIB).contains(&store.account().peak()));
}

#[test]
fn each_item_is_measured_a_bounded_number_of_times() {
    struct Counted<'c>(&'c Cell<usize>, String);
    impl Footprint for Counted<'_> {
        fn measure<'a>(&'a self, meter: &mut Meter<'a>) {
            self.0.set(self.0.get() + 1);
            meter.add(&self.1);
        }
    }
    let (store, visits) = (store(), Cell::new(0));
    let mut rows = Tracker::new(store.account(), Vec::new()).unwrap();
    (0..50_000).for_each(|_| rows.add(Counted(&visits, "row".into()), Vec::push).unwrap());
    assert!(visits.get() <= 11 * rows.len(), "{} visits", visits.get());
}

#[test]
fn a_full_budget_is_an_error_that_keeps_the_item_and_draining_recovers() {
    let store = store();
    let mut rows = Tracker::new(store.account(), Vec::new()).unwrap();
    let error = (0..9).find_map(|_| rows.add(vec![0u8; MIB], Vec::push).err()).unwrap();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert!(footprint(&rows).heap >= rows.reservation().bytes() + MIB - 4 * KIB);
    assert!(store.stats().peak <= 8 * MIB);
    rows.edit(std::mem::take).unwrap();
    assert_eq!(store.account().used(), 0);
}
