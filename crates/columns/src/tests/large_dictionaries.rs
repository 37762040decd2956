//! Ordered dictionaries that are too large to copy or compare for each batch.

use arrow_array::cast::AsArray;
use arrow_array::{DictionaryArray, Int32Array, make_array};
use arrow_schema::{FieldRef, Fields};

use super::*;
use crate::test_alloc::measure;
use crate::{DetachedDictionaries, DictionaryOrders, Error};

const ENTRIES: usize = 4096;
const ENTRY_BYTES: usize = 32;

fn entries(count: usize) -> ArrayRef {
    Arc::new(StringArray::from_iter_values((0..count).map(|rank| format!("{rank:0ENTRY_BYTES$}"))))
}

/// Ten rows. As from a file's reader, each call makes a new array over the same buffers.
fn rows_of(entries: &ArrayRef) -> [ArrayRef; 1] {
    let keys = Int32Array::from_iter_values(0..10);
    [Arc::new(DictionaryArray::new(keys, make_array(entries.to_data())))]
}

fn ordered_field(entries: &ArrayRef) -> FieldRef {
    let data_type = rows_of(entries)[0].data_type().clone();
    Field::new("level", data_type, true).with_dict_is_ordered(true).into()
}

/// Where the text of a dictionary column's entries is.
fn address(column: &ArrayRef) -> *const u8 {
    column.as_any_dictionary().values().as_string::<i32>().value_data().as_ptr()
}

#[test]
fn staging_holds_a_large_dictionary_without_a_copy_and_reports_it() {
    let entries = entries(ENTRIES);
    let mut staging = Staging::new(&Fields::from([ordered_field(&entries)]));
    let ((), usage) = measure(|| {
        for _ in 0..20 {
            let columns = rows_of(&entries);
            let allowed = staging.heap_bytes() + staging.fit(&columns, 0..10, 1000, 1 << 20).bytes;
            staging.push(&columns, 0..10).unwrap();
            assert!(staging.heap_bytes() <= allowed);
        }
    });
    assert!(usage.peak < ENTRIES, "{usage:?}");
    assert!(staging.heap_bytes() >= entries.get_buffer_memory_size());
    assert_same(staging.take().next().unwrap().unwrap().as_any_dictionary().values(), &entries);
}

#[test]
fn staging_copies_a_dictionary_that_would_keep_much_else_alive() {
    let all = entries(8 * ENTRIES);
    let entries = all.slice(ENTRIES, ENTRIES);
    let mut staging = Staging::new(&Fields::from([ordered_field(&entries)]));
    staging.push(&rows_of(&entries), 0..10).unwrap();
    assert!(staging.heap_bytes() < 2 * ENTRIES * ENTRY_BYTES);
    drop(entries);
    assert_eq!(all.as_string::<i32>().values().strong_count(), 1);
}

#[test]
fn a_borrowed_dictionary_of_views_is_stored_without_the_bytes_between_its_strings() {
    // As in a Parquet page, each string follows a length that is not text.
    let mut builder = arrow_array::builder::StringViewBuilder::new();
    let entry = |rank: usize| [&[0xff; 4], format!("{rank:0ENTRY_BYTES$}").as_bytes()].concat();
    let block = builder.append_block(Vec::from_iter((0..ENTRIES).flat_map(entry)).into());
    for rank in 0..ENTRIES {
        let start = rank * (4 + ENTRY_BYTES) + 4;
        builder.try_append_view(block, start as u32, ENTRY_BYTES as u32).unwrap();
    }
    let entries: ArrayRef = Arc::new(builder.finish());
    let mut staging = Staging::new(&Fields::from([ordered_field(&entries)]));
    staging.push(&rows_of(&entries), 0..10).unwrap();
    checked(&staging.take().next().unwrap().unwrap(), Layout::Plain);
}

#[test]
fn a_sorter_follows_an_equal_dictionary_to_its_new_buffers_at_no_charge() {
    let copies = [entries(ENTRIES), entries(ENTRIES)];
    let mut orders = DictionaryOrders::new([&ordered_field(&copies[0])]);
    for (round, entries) in copies.iter().cycle().take(4).enumerate() {
        let mut columns = rows_of(entries);
        let (changes, usage) = measure(|| orders.prepare(|_| &columns[0]).unwrap());
        let growth = orders.commit(changes);
        assert!(round == 0 || (growth == 0 && usage.peak < ENTRIES), "{growth}, {usage:?}");
        orders.restore(&mut columns).unwrap();
        assert_eq!(address(&columns[0]), address(&rows_of(entries)[0]));
    }
}

#[test]
fn a_detached_dictionary_is_reserved_once_and_a_refused_one_stays_in_its_column() {
    let entries = entries(ENTRIES);
    let mut dictionaries = DetachedDictionaries::new(&[ordered_field(&entries)].into()).unwrap();
    let columns = rows_of(&entries);
    let ids = dictionaries.keep(&columns, |_| Ok::<_, Error>(false)).unwrap();
    assert_eq!(ids.detach(&columns), columns);
    assert!(dictionaries.known_ids(&columns).is_none());

    let mut requests = Vec::new();
    for _ in 0..3 {
        let columns = rows_of(&entries);
        let reserve = |request: crate::DictionaryRequest| {
            requests.push(request.bytes);
            Ok::<_, Error>(true)
        };
        let ids = dictionaries.keep(&columns, reserve).unwrap();
        assert!(dictionaries.known_ids(&columns).is_some());
        let mut keys = ids.detach(&columns);
        assert_eq!(keys[0].data_type(), &DataType::Int32);
        dictionaries.attach(&ids, &mut keys).unwrap();
        assert_eq!(keys, columns);
        assert_eq!(address(&keys[0]), address(&columns[0]));
    }
    assert!(matches!(requests[..], [bytes] if bytes >= entries.get_buffer_memory_size()));
}
