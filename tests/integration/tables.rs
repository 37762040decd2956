//! Arrow tables, in both layouts.

use crate::support::arrays::{random_array, random_type};
use crate::support::disk::{FakeDisk, Request};
use crate::support::tables::{LAYOUTS, assert_same_rows, cache, sample};
use crate::support::{assert_nothing_held, small, test_data};
use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::*;
use arrow_schema::{Field, Schema};
use forebay::{ErrorKind, KIB, Layout, MIB, Store, Table};
use futures_lite::{StreamExt, future::block_on};
use std::sync::Arc;

fn store(memory: usize) -> Store {
    Store::builder().memory(memory).build().unwrap()
}

fn one_column(array: impl Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter([("only", Arc::new(array) as ArrayRef)]).unwrap()
}

/// Checks both layouts, from memory and from disk, and returns what each was cached in.
fn round_trip(store: &Store, schema: Arc<Schema>, batches: &[RecordBatch]) -> [usize; 2] {
    LAYOUTS.map(|layout| {
        let table = cache(store, layout, schema.clone(), batches);
        assert_eq!(table.scan().open().unwrap().schema(), &schema);
        assert_same_rows(table.scan().open().unwrap(), batches);
        table.account().spill().unwrap();
        assert_same_rows(futures_lite::stream::block_on(table.scan().stream().unwrap()), batches);
        table.size().cached_bytes as usize
    })
}

#[test]
fn random_tables_come_back_whole() {
    for seed in crate::support::seeds(60) {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let field = |n| {
            Field::new(format!("c{n}"), random_type(&mut rng, 2), true)
                .with_metadata([("n".into(), format!("{n}"))].into())
        };
        let fields: Vec<_> = (0..1 + seed % 5).map(field).collect();
        let schema =
            Arc::new(Schema::new_with_metadata(fields, [("seed".into(), seed.to_string())].into()));
        let batch = |_| {
            let rows = [0, 1, 17, 1500][rng.usize(..4)];
            let columns =
                schema.fields().iter().map(|field| random_array(&mut rng, field.data_type(), rows));
            RecordBatch::try_new(schema.clone(), columns.collect()).unwrap()
        };
        let batches: Vec<_> = (0..3).map(batch).collect();
        let store = small(seed as usize % 2).build().unwrap();
        round_trip(&store, schema, &batches);
        assert_nothing_held(&store);
    }
}

#[test]
#[ignore = "needs FOREBAY_TEST_DATA"]
fn arrow_gold_files_come_back_whole() {
    let files: Vec<_> = std::fs::read_dir(test_data("arrow-gold"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert_eq!(files.len(), 32);
    for path in files {
        println!("{path:?}");
        let reader =
            arrow_ipc::reader::FileReader::try_new(std::fs::File::open(path).unwrap(), None)
                .unwrap();
        round_trip(
            &store(4 * MIB),
            reader.schema(),
            &reader.map(Result::unwrap).collect::<Vec<_>>(),
        );
    }
}

#[test]
#[ignore = "needs FOREBAY_TEST_DATA"]
fn flights_and_weather_come_back_whole_and_compact() {
    for name in ["flights", "weather"] {
        let file = std::fs::File::open(test_data(&format!("nycflights13/{name}.parquet"))).unwrap();
        let reader =
            parquet::arrow::arrow_reader::ParquetRecordBatchReader::try_new(file, 8192).unwrap();
        let batches: Vec<_> = reader.map(Result::unwrap).collect();
        let [compact, plain] = round_trip(&store(32 * MIB), batches[0].schema(), &batches);
        assert!(compact * 4 < plain, "{name}: {compact} against {plain}");
    }
}

#[test]
fn odd_shapes_are_ordinary() {
    let store = store(16 * MIB);
    round_trip(&store, sample(0..0).schema(), &[]);
    round_trip(&store, sample(0..0).schema(), &[sample(0..0)]);

    let rows = RecordBatchOptions::new().with_row_count(Some(100_000));
    let no_columns =
        RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &rows).unwrap();
    round_trip(&store, no_columns.schema(), &[no_columns]);

    let column =
        |n: i32| (format!("c{n}"), Arc::new(Int32Array::from_iter_values(n..n + 300)) as ArrayRef);
    let wide = RecordBatch::try_from_iter((0..3000).map(column)).unwrap();
    round_trip(&store, wide.schema(), &[wide]);

    let long_rows = one_column(BinaryArray::from_iter_values(
        (0..7000).map(|n| crate::support::noise(n, 3000)),
    ));
    round_trip(&store, long_rows.schema(), &[long_rows]);

    let one_row_batches: Vec<_> = (0..5000).map(|row| sample(row..row + 1)).collect();
    let bulk = round_trip(&store, sample(0..0).schema(), &[sample(0..5000)]);
    assert_eq!(round_trip(&store, sample(0..0).schema(), &one_row_batches), bulk);
    assert_nothing_held(&store);
}

#[test]
fn text_is_cached_at_the_smallest_budget() {
    let text = one_column(StringArray::from_iter_values(
        (0..200_000).map(|n| format!("order {n} was shipped late again")),
    ));
    let store = small(2).build().unwrap();
    round_trip(&store, text.schema(), &[text]);
    assert_nothing_held(&store);
}

#[test]
fn many_writers_and_scans_share_a_small_budget() {
    let store = store(16 * MIB);
    for layout in LAYOUTS {
        let table = store.unnamed_dataset().layout(layout).table(sample(0..0).schema()).unwrap();
        let mut writers: Vec<_> = (0..32).map(|n| (n, table.writer(n as usize).unwrap())).collect();
        for part in 0..4 {
            writers.iter_mut().for_each(|(n, writer)| {
                writer.write(&sample(*n + part * 8000..*n + (part + 1) * 8000)).unwrap()
            });
        }
        std::thread::scope(|scope| {
            for (n, writer) in writers {
                scope.spawn(move || {
                    assert_same_rows(
                        writer.finish().unwrap().scan().open().unwrap(),
                        &[sample(n..n + 32_000)],
                    )
                });
            }
        });
    }
    assert_nothing_held(&store);
}

#[test]
fn a_slice_stores_only_itself() {
    let words = || (0..100_000).map(|n| format!("a string that is too long to inline, number {n}"));
    let lists = (0..100_000).map(|n| Some([Some(n * 7919), Some(n ^ 0x5555), None]));
    let keys = Int32Array::from_iter_values(0..100_000);
    let whole = [
        one_column(StringViewArray::from_iter_values(words())),
        one_column(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)),
        one_column(DictionaryArray::<Int32Type>::new(
            keys,
            Arc::new(StringArray::from_iter_values(words())),
        )),
    ];
    for batch in whole {
        let sizes = round_trip(&store(64 * MIB), batch.schema(), &[batch.slice(50_000, 1000)]);
        assert!(sizes.iter().all(|&size| size < batch.get_array_memory_size() / 70), "{sizes:?}");
    }
}

#[test]
fn unused_categories_of_a_small_dictionary_are_kept() {
    let sizes = Arc::new(StringArray::from(vec!["small", "medium", "large"]));
    let batch = one_column(DictionaryArray::new(Int8Array::from(vec![2, 0, 2]), sizes.clone()));
    for layout in LAYOUTS {
        let table = cache(&store(4 * MIB), layout, batch.schema(), std::slice::from_ref(&batch));
        let back = table.scan().open().unwrap().next().unwrap().unwrap();
        assert_eq!(back.column(0).as_any_dictionary().values().as_string::<i32>(), &*sizes);
    }
}

#[test]
fn views_of_shared_strings_do_not_expand() {
    let strings = StringViewArray::from_iter_values((0..1000).map(|n| format!("{n:0>200}")));
    let picks = UInt32Array::from_iter_values((0..1_000_000).map(|n| n * 31 % 1000));
    let batch = one_column(
        arrow_select::take::take(&strings, &picks, None).unwrap().as_string_view().clone(),
    );
    let sizes = round_trip(&store(256 * MIB), batch.schema(), std::slice::from_ref(&batch));
    assert!(sizes.iter().all(|&size| size < batch.get_array_memory_size() * 5 / 4), "{sizes:?}");
}

#[test]
fn a_scan_loads_only_its_columns_in_gathered_requests() {
    let disk = FakeDisk::default();
    let store = Store::builder().memory(64 * MIB).spill_file(disk.clone()).build().unwrap();
    let batch = sample(0..1_000_000);
    let table = cache(&store, Layout::Plain, batch.schema(), std::slice::from_ref(&batch));
    store.account().spill().unwrap();
    disk.requests();
    assert_same_rows(
        table.scan().columns(["noise"]).open().unwrap(),
        &[batch.project(&[1]).unwrap()],
    );
    assert!((8_000_000..8_100_000).contains(&store.stats().disk_bytes_read));
    assert!(
        disk.requests().iter().any(|request| matches!(request, Request::Read(len) if *len > MIB))
    );

    assert_same_rows(
        table.scan().columns([2, 0, 2]).open().unwrap(),
        &[batch.project(&[2, 0, 2]).unwrap()],
    );
    store.account().spill().unwrap();
    disk.requests();
    let counted = table
        .scan()
        .no_columns()
        .batch_size(1000)
        .open()
        .unwrap()
        .map(|batch| batch.unwrap().num_rows());
    assert_eq!(counted.inspect(|&rows| assert!(rows <= 1000)).sum::<usize>(), 1_000_000);
    assert_eq!(disk.requests(), []);
}

#[test]
fn an_unordered_scan_returns_every_row_once() {
    let store = small(2).build().unwrap();
    let table = cache(&store, Layout::Plain, sample(0..0).schema(), &[sample(0..300_000)]);
    let ids = |batch: forebay::Result<RecordBatch>| {
        batch.unwrap().column(0).as_primitive::<Int64Type>().values().to_vec()
    };
    let mut ids =
        block_on(table.scan().unordered().stream().unwrap().map(ids).collect::<Vec<_>>()).concat();
    assert!(!ids.is_sorted());
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..300_000));
}

#[test]
fn plain_batches_point_into_their_chunks_with_buffers_of_exact_length() {
    let store = store(64 * MIB);
    let table = cache(&store, Layout::Plain, sample(0..0).schema(), &[sample(0..10_000)]);
    let ids = || {
        table.scan().open().unwrap().next().unwrap().unwrap().column(0).to_data().buffers()[0]
            .clone()
    };
    let (first, second) = (ids(), ids());
    assert_eq!((first.as_ptr(), first.capacity()), (second.as_ptr(), 80_000));
}

#[test]
fn batches_stay_right_after_free_and_eviction() {
    for layout in LAYOUTS {
        let store = small(2).build().unwrap();
        let batch = sample(0..600_000);
        let table = cache(&store, layout, batch.schema(), std::slice::from_ref(&batch));
        let mut scan = table.scan().open().unwrap();
        let mut kept = vec![scan.next().unwrap()];
        table.free();
        assert_eq!(table.scan().open().err().unwrap().kind(), ErrorKind::Freed);
        // Keeping more than the budget works, since past the quota the scan copies.
        kept.extend(scan);
        assert!(store.stats().used < MIB + 64 * KIB);
        drop(cache(&store, Layout::Plain, batch.schema(), &[sample(7..400_000)]));
        assert_same_rows(kept, &[batch]);
        assert_nothing_held(&store);
    }
}

#[test]
fn a_batch_of_another_schema_is_refused_and_the_writer_goes_on() {
    let store = small(0).build().unwrap();
    let batch = one_column(Int64Array::from(vec![1]));
    let table = store.table("strict", batch.schema()).unwrap();
    let mut writer = table.writer(0).unwrap();
    let renamed = RecordBatch::try_from_iter([("other", batch.column(0).clone())]).unwrap();
    for (wrong, cause) in [
        (sample(0..1), "it has 3 columns, not 1"),
        (renamed, "column 0 is named \"other\", not \"only\""),
        (one_column(Int32Array::from(vec![1])), "column \"only\" is Int32, not Int64"),
        (one_column(Int64Array::from(vec![None])), "column \"only\" has nulls"),
    ] {
        let error = writer.write(&wrong).unwrap_err();
        assert!(
            error.kind() == ErrorKind::TypeMismatch && error.to_string().contains(cause),
            "{error}"
        );
    }
    writer.write(&batch).unwrap();
    assert_same_rows(writer.finish().unwrap().scan().open().unwrap(), &[batch]);
}

#[test]
fn a_row_larger_than_the_budget_abandons_the_partition() {
    let store = small(0).build().unwrap();
    let batch = one_column(BinaryArray::from_iter_values([vec![1; 10], vec![2; 5 * MIB]]));
    let table = store.table("huge", batch.schema()).unwrap();
    let mut writer = table.writer(0).unwrap();
    assert_eq!(writer.write(&batch).unwrap_err().kind(), ErrorKind::TooLarge);
    assert_eq!(writer.finish().unwrap_err().kind(), ErrorKind::TooLarge);
    assert!(!table.contains(0));
    table.free();
    assert_nothing_held(&store);
}

#[test]
fn unknown_columns_and_wrong_formats_are_named() {
    let store = small(0).build().unwrap();
    let twins = Arc::new(sample(0..0).schema().project(&[0, 0]).unwrap());
    let table = store.table("twins", twins).unwrap();
    let message = |scan: forebay::Scan| scan.open().err().unwrap().to_string();
    assert_eq!(
        message(table.scan().columns(["price"])),
        "dataset \"twins\" has no column \"price\""
    );
    assert!(message(table.scan().columns(["id"])).contains("several columns named \"id\""));
    assert!(message(table.scan().columns([2])).contains("no column 2: it has 2"));
    assert!(message(table.scan().batch_size(0)).contains("at least 1"));

    store.blobs("raw").unwrap();
    assert_eq!(
        Table::try_from(store.get("raw").unwrap()).unwrap_err().to_string(),
        "dataset \"raw\" holds raw bytes, not a table"
    );
    assert_eq!(
        store.dataset("twins").existing_ok().table(sample(0..0).schema()).unwrap_err().kind(),
        ErrorKind::TypeMismatch
    );
}

#[test]
fn a_union_whose_child_is_not_of_its_fields_type_is_refused() {
    let bytes: ArrayRef = Arc::new(BinaryArray::from(vec![&[0xf0][..]]));
    let store = small(0).build().unwrap();
    for claimed in [arrow_schema::DataType::Utf8, arrow_schema::DataType::Int64] {
        let fields = [(0, Arc::new(Field::new("only", claimed, true)))].into_iter().collect();
        let build = || UnionArray::try_new(fields, vec![0].into(), None, vec![bytes.clone()]);
        // With `force_validate`, Arrow itself panics rather than build it.
        let Ok(union) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(build)) else {
            return;
        };
        let union = union.unwrap();
        let batch = RecordBatch::try_from_iter([("union", Arc::new(union) as _)]).unwrap();
        let table = store.unnamed_dataset().table(batch.schema()).unwrap();
        assert_eq!(table.append(0, &batch).unwrap_err().kind(), ErrorKind::TypeMismatch);
    }
}
