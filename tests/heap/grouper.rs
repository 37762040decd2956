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
    // The table is in the pool's pages, so the heap has only the blocks' index and what states own.
    let (plain, owning) = (peak::<Digest>(), peak::<Rows>());
    assert!(plain < 64 * KIB, "{plain}");
    assert!((plain..=MIB / 2).contains(&owning), "{owning}");
}

#[cfg(feature = "arrow")]
#[test]
fn keys_that_suddenly_become_long_stay_within_the_limit() {
    use forebay::arrow::array::{ArrayRef, RecordBatch, StringArray};

    let store = small(0).build().unwrap();
    let query = store.account().child("query").revocable_limit(MIB).open().unwrap();
    let word = |row: usize| format!("{}{row}", "x".repeat(if row < 3000 { 1 } else { 20_000 }));
    let words: ArrayRef = std::sync::Arc::new(StringArray::from_iter_values((0..3500).map(word)));
    let batch = RecordBatch::try_from_iter([("word", words)]).unwrap();
    let (groups, heap) = measure(|| {
        let mut grouper = builder(&query).batches(batch.schema(), ["word"]).unwrap();
        grouper.push(&batch, Digest::update).unwrap();
        grouper.finish().unwrap().map(|groups| groups.unwrap().states.len()).sum::<usize>()
    });
    assert_eq!(groups, 3500);
    assert!(heap.peak <= MIB, "{heap:?}");
}
