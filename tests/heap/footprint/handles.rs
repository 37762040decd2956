//! Forebay's own types.

use forebay::{Chunk, Footprint, MIB, Store, footprint};
use std::sync::Arc;

#[test]
fn a_chunk_with_an_iterator_over_a_task_context_measures_as_the_chunk_alone() {
    #[derive(Footprint)]
    struct Cached {
        chunk: Chunk,
        rows: Box<dyn Iterator<Item = u8> + Send>,
    }
    let store = Store::builder().build().unwrap();
    let context = Arc::new(vec![0u8; 100 * MIB]);
    let cached = Cached {
        chunk: store.account().chunk_from(&vec![1; MIB]).unwrap(),
        rows: Box::new((0..context.len()).map(move |index| context[index])),
    };
    let measured = footprint(&cached);
    assert_eq!((measured.off_heap, measured.heap), (MIB, size_of_val(&*cached.rows)));
}

#[test]
fn a_chunk_counts_once_however_it_is_held_and_not_at_all_when_spilled() {
    let store = Store::builder().build().unwrap();
    let mut builder = store.account().chunk_builder(MIB).unwrap();
    builder.extend_from_slice(&vec![1; MIB]).unwrap();
    assert_eq!(footprint(&builder).off_heap, MIB);

    let chunk = builder.seal();
    let pin = chunk.pin().unwrap();
    let view = bytes::Bytes::from_owner(pin.clone());
    assert_eq!((footprint(&view).heap, store.footprint(&view).off_heap), (MIB, MIB));
    let all = (view, [pin.clone(), pin], chunk);
    assert_eq!((footprint(&all).off_heap, footprint(&all).heap), (MIB, 0));

    let (view, pins, chunk) = all;
    drop((view, pins));
    store.account().spill().unwrap();
    assert_eq!(footprint(&chunk).total(), size_of::<Chunk>());
}

#[test]
fn a_handle_does_not_count_the_store_behind_it() {
    let store = Store::builder().build().unwrap();
    let scope = store.scope("job").unwrap();
    let numbers = scope.dataset("numbers").pods::<u64>().unwrap();
    let part = numbers.get_or_compute(0, |writer| writer.extend_from_slice(&[7; 8192])).unwrap();
    let block = part.blocks().unwrap().next().unwrap().unwrap();
    assert!(footprint(&block).off_heap >= size_of_val(&*block));

    assert_eq!(footprint(&part.ticket()).heap, store.executor().name().len());

    let reservation = store.account().reserve(MIB).unwrap();
    let handles = (store.account().clone(), reservation, part, numbers, scope, store);
    assert_eq!(footprint(&handles).total(), size_of_val(&handles));
}
