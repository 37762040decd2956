//! The heap that the grouper really uses, against its limit.

use crate::allocator::measure;
use crate::support::group_states::{Digest, Rows, Trace, builder};
use crate::support::small;
use forebay::{KIB, MIB};

#[test]
fn the_heap_stays_within_the_limit() {
    fn peak<S: Trace>() -> usize {
        let store = small(0).build().unwrap();
        let query = store.account().child("query").revocable_limit(MIB).open().unwrap();
        let work = || {
            let mut grouper = builder::<S>(&query).records().unwrap();
            for row in 0..100_000 {
                let key = format!("xxxxxxxxx{}", row / 3);
                grouper.push(key.as_bytes(), |state| state.update(row)).unwrap();
            }
            let mut groups = grouper.finish().unwrap();
            while groups.next_group().unwrap().is_some() {}
        };
        let ((), heap) = measure(work);
        assert!(heap.kept < 64 * KIB as isize, "{heap:?}");
        heap.peak
    }
    for peak in [peak::<Digest>(), peak::<Rows>()] {
        assert!((MIB / 4..=MIB).contains(&peak), "{peak}");
    }
}
