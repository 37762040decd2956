//! Arrow's buffers, arrays and batches.

use super::assert_true_to_the_allocator;
use arrow_array::builder::{Int64Builder, MapBuilder, StringBuilder};
use arrow_array::types::Int64Type;
use arrow_array::{
    ArrayRef, DictionaryArray, Int32Array, Int64Array, ListArray, RecordBatch, StringArray,
    StringViewArray, StructArray,
};
use forebay::{Layout, MIB, Store, footprint};
use std::sync::Arc;

fn batch(columns: impl IntoIterator<Item = ArrayRef>) -> RecordBatch {
    let named = columns.into_iter().enumerate().map(|(index, column)| (index.to_string(), column));
    RecordBatch::try_from_iter(named).unwrap()
}

fn eight_mib() -> Int64Array {
    vec![7; MIB].into()
}

fn long_strings() -> impl Iterator<Item = String> {
    (0..1000).map(|index| format!("{index:>1000}"))
}

#[test]
fn a_thousand_slices_of_one_buffer_count_it_once() {
    let slices = assert_true_to_the_allocator(|| {
        let whole = eight_mib();
        (0..1000).map(|index| whole.slice(index * 1000, 10)).collect::<Vec<_>>()
    });
    assert!((8 * MIB..8 * MIB + MIB / 8).contains(&footprint(&slices).heap));
    assert!(footprint(&slices[0]).heap >= 8 * MIB);
}

#[test]
fn ten_columns_over_one_buffer_count_it_once() {
    let columns = assert_true_to_the_allocator(|| {
        let whole = eight_mib();
        batch((0..10).map(|index| Arc::new(whole.slice(index * 1000, 1000)) as _))
    });
    assert!((8 * MIB..8 * MIB + 8192).contains(&footprint(&columns).heap));
}

#[test]
fn long_strings_in_views_agree_with_the_allocator() {
    let views = assert_true_to_the_allocator(|| StringViewArray::from_iter_values(long_strings()));
    assert!(footprint(&views).heap > 1_000_000);
}

#[test]
fn ten_batches_count_their_dictionary_once_whichever_is_dropped_first() {
    for first in 0..10 {
        assert_true_to_the_allocator(|| {
            let values: ArrayRef = Arc::new(StringArray::from_iter_values(long_strings()));
            let column = || DictionaryArray::new(Int32Array::from(vec![1; 100]), values.clone());
            let mut batches: Vec<_> = (0..10).map(|_| batch([Arc::new(column()) as _])).collect();
            batches.remove(first);
            assert!(footprint(&batches).heap < footprint(&values).heap * 102 / 100);
            batches
        });
    }
}

#[test]
fn nested_arrays_with_nulls_agree_with_the_allocator() {
    assert_true_to_the_allocator(|| {
        let rows = || (0..2000).map(|row| (row % 7 > 0).then_some(row));
        let lists = rows().map(|row| row.map(|row| [Some(row), None]));
        let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(lists);
        let mut maps = MapBuilder::new(None, StringBuilder::new(), Int64Builder::new());
        for row in rows() {
            maps.keys().append_value("key");
            maps.values().append_option(row);
            maps.append(true).unwrap();
        }
        let structs =
            StructArray::from(batch([Arc::new(lists) as _, Arc::new(maps.finish()) as _]));
        batch([Arc::new(structs) as _])
    });
}

#[test]
fn a_plain_batch_is_off_heap_to_its_own_store_and_heap_to_any_other() {
    let [store, other] = [(); 2].map(|()| Store::builder().memory(64 * MIB).build().unwrap());
    let input = batch([Arc::new(Int64Array::from_iter_values(0..8192)) as _]);
    let table = store.dataset("plain").layout(Layout::Plain).table(input.schema()).unwrap();
    table.get_or_compute(0, |writer| writer.write(&input)).unwrap();
    let batches: Vec<_> = table.scan().open().unwrap().map(Result::unwrap).collect();

    let (told, untold) = (store.footprint(&batches), footprint(&batches));
    assert!(told.off_heap == 8192 * 8 && told.heap < 2000, "{told:?}");
    assert_eq!((untold.off_heap, untold.total()), (0, told.total()));
    assert_eq!(other.footprint(&batches), untold);
}
