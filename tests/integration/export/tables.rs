//! Tables of every type, in both layouts.

use super::frames::{import_mutations, join, split};
use super::{exported, sample, sample_of_version, store};
use crate::support::arrays::{random_array, random_type};
use crate::support::encodings::{
    every_encoding, logs_and_identifiers, nested_structs, prose, shared_tables,
};
use crate::support::equality::assert_same;
use crate::support::floats::{NAN, SPECIAL, TYPES, floats};
use crate::support::tables::{self, LAYOUTS, assert_same_rows, cache};
use crate::support::{assert_nothing_held, small};
use arrow_array::*;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use fastrand::Rng;
use forebay::{ErrorKind, Layout, MIB, Store, Table, col};
use std::collections::BTreeSet;
use std::slice;
use std::sync::Arc;

fn empty(store: &Store, layout: Layout, schema: SchemaRef) -> Table {
    store.unnamed_dataset().layout(layout).table(schema).unwrap()
}

fn stream_of(layout: Layout, batch: &RecordBatch) -> Vec<u8> {
    let store = Store::builder().memory(64 * MIB).threads(0).build().unwrap();
    exported(&cache(&store, layout, batch.schema(), slice::from_ref(batch)).partition(0).unwrap())
}

fn random_batch(rng: &mut Rng, columns: usize, rows: usize) -> RecordBatch {
    let types: Vec<_> = (0..columns).map(|column| random_type(rng, column % 3)).collect();
    let fields =
        types.iter().enumerate().map(|(at, it)| Field::new(format!("c{at}"), it.clone(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let arrays = types.iter().map(|it| random_array(rng, it, rows)).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema, arrays, &options).unwrap()
}

/// The limit is the lowest that allows every encoding, and makes segments of 1 MiB.
fn stream_in_small_segments(batch: &RecordBatch) -> Vec<u8> {
    let store = Store::builder().memory(16 * MIB).threads(0).build().unwrap();
    let table = cache(&store, Layout::Compact, batch.schema(), slice::from_ref(batch));
    exported(&table.partition(0).unwrap())
}

fn samples() -> [(Layout, RecordBatch, Vec<u8>); 5] {
    let of = |name, layout, batch: RecordBatch, make: fn(Layout, &RecordBatch) -> Vec<u8>| {
        let stream = sample(name, || make(layout, &batch));
        (layout, batch, stream)
    };
    let logs = logs_and_identifiers();
    let logs_stream = sample_of_version(2, "logs", || stream_of(Layout::Compact, &logs));
    let structs = nested_structs(300);
    let structs_stream = sample_of_version(3, "structs", || stream_of(Layout::Compact, &structs));
    [
        of("compact", Layout::Compact, every_encoding(1100), stream_of),
        of("plain", Layout::Plain, every_encoding(20), stream_of),
        of("shared", Layout::Compact, shared_tables(), |_, batch| stream_in_small_segments(batch)),
        (Layout::Compact, logs, logs_stream),
        (Layout::Compact, structs, structs_stream),
    ]
}

#[test]
fn a_shared_table_is_sent_once_counted_once_and_spills() {
    let (store, rows) = (store(), prose());
    let three_segments = [&rows, &rows, &rows.slice(0, 2000)];
    let batch = arrow_select::concat::concat_batches(&rows.schema(), three_segments).unwrap();
    let stream = stream_in_small_segments(&batch);
    let lengths = split(&stream).into_iter().filter(|frame| frame.len() == 16 && frame[15] > 0);
    let flags: Vec<_> = lengths.map(|frame| frame[frame.len() - 1]).collect();
    assert_eq!(flags, [0x80, 0xc0, 0xc0]);

    let table = empty(&store, Layout::Compact, batch.schema());
    let partition = table.import(0, &stream[..]).unwrap();
    assert_eq!(
        partition.bytes(),
        table.column_sizes().iter().map(|column| column.bytes).sum::<u64>()
    );
    table.account().spill().unwrap();
    assert_same_rows(table.scan().open().unwrap(), &[batch]);
    drop((partition, table));
    assert_nothing_held(&store);
}

#[test]
fn the_samples_hold_their_rows_in_every_encoding() {
    let (store, mut encodings) = (store(), BTreeSet::new());
    for (layout, batch, stream) in samples() {
        let table = empty(&store, layout, batch.schema());
        let again = exported(&table.import(0, &stream[..]).unwrap());
        let has_structs =
            batch.columns().iter().any(|it| matches!(it.data_type(), DataType::Struct(_)));
        let version = match layout {
            _ if has_structs => 3,
            Layout::Compact => 2,
            _ => 1,
        };
        assert_eq!(again[8], version);
        let was_written_anew = has_structs && stream[8] < 3;
        assert!(was_written_anew || split(&again)[1..] == split(&stream)[1..]);
        assert_same_rows(table.scan().batch_size(500).open().unwrap(), &[batch]);
        encodings.extend(table.column_sizes().into_iter().flat_map(|column| column.encodings));
    }
    // `onpair` is only in the first sample, whose rows have been written anew.
    encodings.remove("onpair");
    let all = "alp bit-packed constant delta dictionary difference divisor exceptions lookup nested \
               packed-lengths plain runs sparse split-bits template zstd";
    assert_eq!(Vec::from_iter(encodings).join(" "), all);
}

#[test]
fn a_stream_of_whole_structs_opens_in_a_small_budget_with_its_fields_as_columns() {
    let stream =
        sample_of_version(2, "structs", || unreachable!("only an older version writes it"));
    let (store, batch) = (small(2).build().unwrap(), nested_structs(70_000));
    let table = empty(&store, Layout::Compact, batch.schema());
    table.import(0, &stream[..]).unwrap();
    assert_same_rows(table.scan().open().unwrap(), slice::from_ref(&batch));
    let mut last_row = table.scan().filter(col("a.b.c").eq(69_999)).open().unwrap();
    assert_same_rows(&mut last_row, &[batch.slice(69_999, 1)]);
    assert_eq!(last_row.counters().segments_read, 1);

    let error = table.import(1, &stream[..stream.len() - 1]).unwrap_err();
    assert_eq!((error.kind(), table.size().rows), (ErrorKind::Corrupt, 70_000));
    drop((last_row, table));
    assert_nothing_held(&store);
}

#[test]
fn a_field_that_is_not_nullable_is_null_only_where_its_struct_is() {
    let stream = |values: Vec<Option<i32>>| {
        let field = Field::new("x", DataType::Int32, values[1].is_none());
        let column = StructArray::new(
            vec![field].into(),
            vec![Arc::new(Int32Array::from(values))],
            Some([false, true].into_iter().collect()),
        );
        let batch = RecordBatch::try_from_iter([("s", Arc::new(column) as ArrayRef)]).unwrap();
        (split(&stream_of(Layout::Compact, &batch)), batch.schema())
    };
    let ((strict, schema), (mut lax, _)) = (stream(vec![None, Some(1)]), stream(vec![None, None]));
    lax[..2].clone_from_slice(&strict[..2]);
    let store = store();
    let table = empty(&store, Layout::Compact, schema);
    table.import(0, &join(&strict)[..]).unwrap();
    let error = table.import(0, &join(&lax)[..]).unwrap_err().to_string();
    assert!(error.contains(r#""s.x", the nulls do not suit"#), "{error}");
}

#[test]
fn tables_of_any_type_come_back_with_their_sizes() {
    let (mut rng, here, there) = (Rng::with_seed(1), store(), store());
    for round in 0..60 {
        let (layout, rows) = (LAYOUTS[round % 2], [0, 1, 70, 1500][rng.usize(..4)]);
        let batch = random_batch(&mut rng, round % 7, rows);
        let source = cache(&here, layout, batch.schema(), slice::from_ref(&batch));
        let target = empty(&there, layout, batch.schema());
        let arrived = target.import(3, &exported(&source.partition(0).unwrap())[..]).unwrap();
        assert_eq!((arrived.index(), arrived.rows()), (3, rows as u64));
        assert_same_rows(target.scan().open().unwrap(), &[batch]);
        assert_eq!(target.column_sizes(), source.column_sizes());
    }
    assert_nothing_held(&there);
}

#[test]
fn a_table_far_larger_than_both_budgets_moves() {
    let batches: Vec<_> =
        (0..20).map(|at| tables::sample(at * 65_536..(at + 1) * 65_536)).collect();
    for layout in LAYOUTS {
        let (here, there) = (small(2).build().unwrap(), small(2).build().unwrap());
        let source = cache(&here, layout, batches[0].schema(), &batches);
        let target = empty(&there, layout, batches[0].schema());
        let (reader, writer) = std::io::pipe().unwrap();
        std::thread::scope(|scope| {
            let sent = scope.spawn(|| source.partition(0).unwrap().export(writer).unwrap());
            target.import(0, reader).unwrap();
            assert!(sent.join().unwrap() > 10 * MIB as u64);
        });
        assert_same_rows(target.scan().open().unwrap(), &batches);
        drop((source, target));
        [here, there].iter().for_each(assert_nothing_held);
    }
}

#[test]
fn another_layout_name_type_or_nullability_is_a_mismatch() {
    let (store, batch) = (store(), tables::sample(0..10));
    let stream = stream_of(Layout::Compact, &batch);
    let import = |layout, name, data_type, nullable| {
        let mut fields = batch.schema().fields().to_vec();
        fields[1] = Field::new(name, data_type, nullable).into();
        let schema = Schema::new(fields).with_metadata([("any".into(), "thing".into())].into());
        empty(&store, layout, schema.into()).import(0, &stream[..]).map(drop)
    };
    import(Layout::Compact, "noise", DataType::Int64, false).unwrap();
    for (result, ours) in [
        (import(Layout::Plain, "noise", DataType::Int64, false), "table(plain; "),
        (import(Layout::Compact, "no\"ise", DataType::Int64, false), r#""no""ise" i64"#),
        (import(Layout::Compact, "noise", DataType::UInt64, false), r#""noise" u64"#),
        (import(Layout::Compact, "noise", DataType::Int64, true), r#""noise" i64?"#),
    ] {
        let (error, theirs) =
            (result.unwrap_err(), r#"table(compact; "id" i64, "noise" i64, "name" utf8)"#);
        assert_eq!(error.kind(), ErrorKind::TypeMismatch);
        assert!(error.to_string().contains(ours) && error.to_string().ends_with(theirs), "{error}");
    }
}

#[test]
fn a_null_cannot_enter_a_column_that_is_not_nullable() {
    let column = |value| Arc::new(Int32Array::from(vec![Some(1), value])) as ArrayRef;
    let [strict, lax] =
        [Some(2), None].map(|it| RecordBatch::try_from_iter([("a", column(it))]).unwrap());
    let mut frames = split(&stream_of(Layout::Compact, &lax));
    frames[..2].clone_from_slice(&split(&stream_of(Layout::Compact, &strict))[..2]);
    let store = store();
    let error = empty(&store, Layout::Compact, strict.schema()).import(0, &join(&frames)[..]);
    assert!(error.unwrap_err().to_string().contains("not nullable"));
}

#[test]
fn a_changed_table_is_refused_or_scans_as_valid_arrays() {
    let (mut rng, store, mut passed) = (Rng::with_seed(2), store(), 0);
    let random = (0..20).map(|round| {
        let (layout, batch) = (LAYOUTS[round % 2], random_batch(&mut rng, 3, 30));
        let stream = stream_of(layout, &batch);
        (layout, batch, stream)
    });
    for (layout, batch, stream) in samples().into_iter().chain(random) {
        let table = empty(&store, layout, batch.schema());
        let changes = if batch.num_rows() > 100 { 120 } else { 300 };
        passed += import_mutations(&table, &stream, changes, |partition| {
            let batches: Vec<_> = table.scan().open().unwrap().map(Result::unwrap).collect();
            assert_eq!(
                batches.iter().map(|it| it.num_rows() as u64).sum::<u64>(),
                partition.rows()
            );
            let columns = batches.iter().flat_map(RecordBatch::columns);
            columns.for_each(|column| column.to_data().validate_full().unwrap());
            // Forged bounds may mislead, but they are values of their types.
            let bounds = table.statistics().into_iter().flat_map(|it| [it.min, it.max]).flatten();
            bounds.for_each(|bound| bound.value.to_data().validate_full().unwrap());
        });
    }
    assert!((300..3000).contains(&passed), "{passed}");
    assert_nothing_held(&store);
}

#[test]
fn a_segment_has_at_most_65536_rows_and_two_chunks_for_each_column() {
    let sevens = |name| (name, Arc::new(Int32Array::from(vec![7; 1 << 16])) as ArrayRef);
    let (store, batch) =
        (store(), RecordBatch::try_from_iter(["a", "b", "c"].map(sevens)).unwrap());
    let (table, whole) =
        (empty(&store, Layout::Plain, batch.schema()), split(&stream_of(Layout::Plain, &batch)));
    let mut longer = whole.clone();
    (longer[0][16], longer[2][0]) = (1, 1);
    assert!(table.import(0, &join(&longer)[..]).unwrap_err().to_string().contains("more than"));
    for count in [6, 7] {
        let mut frames = whole.clone();
        frames[2][8] = count as u8;
        frames[3].resize(8 * count, 0);
        frames.resize(5 + count, Vec::new());
        assert_eq!(table.import(0, &join(&frames)[..]).is_ok(), count == 6);
    }
}

#[test]
fn a_union_is_described_with_its_mode() {
    let fields = arrow_schema::UnionFields::from_fields([Field::new("a", DataType::Int8, true)]);
    let union = DataType::Union(fields, arrow_schema::UnionMode::Dense);
    let batch = RecordBatch::new_empty(Schema::new(vec![Field::new("u", union, true)]).into());
    let description = split(&stream_of(Layout::Plain, &batch)).remove(1);
    assert_eq!(description, br#"table(plain; "u" dense_union(0 "a" i8?)?)"#);
}

#[test]
fn a_sample_written_for_the_total_order_filters_in_sql_order() {
    // The first column has every special value. The others have a negative NaN below 7.
    let mut nan_then_sevens = [Some(7.); SPECIAL.len()];
    nan_then_sevens[0] = Some(-NAN);
    let columns = [
        ("double", floats(&TYPES[2], &SPECIAL.map(Some))),
        ("single", floats(&TYPES[1], &nan_then_sevens)),
        ("half", floats(&TYPES[0], &nan_then_sevens)),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let store = store();
    let table = empty(&store, Layout::Compact, batch.schema());
    table.import(0, &sample("floats", || stream_of(Layout::Compact, &batch))[..]).unwrap();
    assert_same_rows(table.scan().open().unwrap(), slice::from_ref(&batch));

    let passing = |filter| table.scan().filter(filter).open().unwrap();
    assert_same_rows(passing(col("double").lt(0)), &[batch.slice(2, 3)]);
    assert_same_rows(passing(col("double").eq(0)), &[batch.slice(5, 2)]);
    // The stored upper bound is 7, yet the NaN is above it.
    assert_same_rows(passing(col("single").gt(100)), &[batch.slice(0, 1)]);
    let known = table.statistics().remove(2);
    assert_same(&known.min.unwrap().value, &batch["half"].slice(1, 1));
    assert_same(&known.max.unwrap().value, &batch["half"].slice(0, 1));
}
