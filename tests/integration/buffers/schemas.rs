//! Batches whose schema does not describe their arrays, which `RecordBatch::with_schema` allows.

use super::pressure::assert_fails;
use crate::support::small;
use forebay::ErrorKind::TypeMismatch;
use forebay::arrow::array::{
    ArrayRef, Int32Array, ListArray, RecordBatch, StringArray, StructArray, UnionArray,
    cast::AsArray,
};
use forebay::arrow::buffer::OffsetBuffer;
use forebay::arrow::schema::{DataType, Field, Schema, UnionFields, UnionMode};
use forebay::buffer::{Grouper, HashJoin, Shuffle, SortKey, Sorter, queue};
use std::sync::Arc;

fn members(ids: &[i8]) -> UnionFields {
    let all =
        [Field::new("number", DataType::Int32, true), Field::new("text", DataType::Utf8, true)];
    ids.iter().map(|&id| (id, Arc::new(all[id as usize].clone()))).collect()
}

/// A number and then a text.
fn union() -> ArrayRef {
    let numbers: ArrayRef = Arc::new(Int32Array::from(vec![7, 8]));
    let texts: ArrayRef = Arc::new(StringArray::from(vec!["ash", "birch"]));
    let union =
        UnionArray::try_new(members(&[0, 1]), vec![0, 1].into(), None, vec![numbers, texts]);
    Arc::new(union.unwrap())
}

/// Two lists, of one item each.
fn list_of(items: ArrayRef) -> ArrayRef {
    let field = Field::new_list_field(items.data_type().clone(), false);
    Arc::new(ListArray::new(field.into(), OffsetBuffer::from_lengths([1, 1]), items, None))
}

fn struct_of(inner: ArrayRef) -> ArrayRef {
    let field = Field::new("inner", inner.data_type().clone(), false);
    Arc::new(StructArray::from(vec![(Arc::new(field), inner)]))
}

/// A batch whose schema says that `column` is of the type `claimed`.
fn relabelled(column: ArrayRef, claimed: DataType) -> RecordBatch {
    let ids: ArrayRef = Arc::new(Int32Array::from(vec![1, 2]));
    let schema = Schema::new(vec![
        Field::new("id", DataType::Int32, true),
        Field::new("value", claimed, true),
    ]);
    let batch = RecordBatch::try_from_iter([("id", ids), ("value", column)]).unwrap();
    batch.with_schema(schema.into()).unwrap()
}

/// Unions that claim to lack a member or to have them in another order, alone and nested.
fn mislabelled_unions() -> Vec<RecordBatch> {
    let mut batches = Vec::new();
    for ids in [&[0][..], &[1], &[1, 0]] {
        let claimed = DataType::Union(members(ids), UnionMode::Sparse);
        let in_list = DataType::new_list(claimed.clone(), false);
        let in_struct = DataType::Struct(vec![Field::new("inner", in_list.clone(), false)].into());
        batches.push(relabelled(union(), claimed));
        batches.push(relabelled(list_of(union()), in_list));
        batches.push(relabelled(struct_of(list_of(union())), in_struct));
    }
    // Arrow also lets the children be of other types than the members, unless it is built with
    // `force_validate`, which panics here.
    let swapped = std::panic::catch_unwind(|| {
        let children = [1, 0].map(|id| union().as_union().child(id).clone());
        UnionArray::try_new(members(&[0, 1]), vec![0, 1].into(), None, children.into()).unwrap()
    });
    if let Ok(swapped) = swapped {
        let column = list_of(Arc::new(swapped));
        batches.push(relabelled(column.clone(), column.data_type().clone()));
    }
    batches
}

#[test]
fn a_mislabelled_union_is_refused_by_the_queue_the_shuffle_and_the_join() {
    let store = small(0).build().unwrap();
    let account = store.account();
    for batch in mislabelled_unions() {
        let (mut writer, mut reader) = queue(account, batch.schema()).unwrap();
        assert_fails(writer.push(&batch), TypeMismatch, "column \"value\"");
        writer.finish().unwrap();
        assert!(reader.next().is_none());

        let mut shuffle = Shuffle::new(account, batch.schema(), 1).unwrap();
        assert_fails(shuffle.push(&batch, &[1, 2]), TypeMismatch, "column \"value\"");
        assert!(shuffle.pop(0).unwrap().is_none());

        let mut join = HashJoin::<_, ()>::new(account, batch.schema(), batch.schema(), 0).unwrap();
        assert_fails(join.push_build(&batch, &[1, 2]), TypeMismatch, "column \"value\"");
        assert_fails(join.push_probe(&batch, &[1, 2]), TypeMismatch, "column \"value\"");
    }
}

#[test]
fn a_mislabelled_union_is_refused_by_the_sorter() {
    let store = small(0).build().unwrap();
    for batch in mislabelled_unions() {
        let keys = [SortKey::ascending("id")];
        let mut sorter = Sorter::new(store.account(), batch.schema(), keys).unwrap();
        assert_fails(sorter.push(&batch), TypeMismatch, "column \"value\"");
        assert!(sorter.finish().unwrap().next().is_none());
    }
}

#[test]
fn a_mislabelled_union_is_refused_as_a_group_key() {
    let store = small(0).build().unwrap();
    for batch in mislabelled_unions() {
        let builder = Grouper::builder(store.account(), |count: &mut u64, later| *count += later);
        let mut grouper = builder.batches(batch.schema(), ["value"]).unwrap();
        assert_fails(grouper.push(&batch, |count, _| *count += 1), TypeMismatch, "\"value\"");
        assert!(grouper.finish().unwrap().next().is_none());
    }
}

#[test]
fn a_mislabelled_union_is_refused_by_a_table() {
    let store = small(0).build().unwrap();
    for batch in mislabelled_unions() {
        let table = store.unnamed_dataset().table(batch.schema()).unwrap();
        let mut writer = table.writer(0).unwrap();
        assert_fails(writer.write(&batch), TypeMismatch, "column \"value\"");
        assert_eq!(writer.finish().unwrap().rows(), 0);
    }
}

#[test]
fn a_schema_that_only_allows_more_nulls_is_accepted() {
    let store = small(0).build().unwrap();
    let numbers: ArrayRef = Arc::new(Int32Array::from(vec![7, 8]));
    let batch = relabelled(list_of(numbers.clone()), DataType::new_list(DataType::Int32, true));
    let item = Arc::new(Field::new_list_field(DataType::Int32, true));
    let expected: ArrayRef =
        Arc::new(ListArray::new(item, OffsetBuffer::from_lengths([1, 1]), numbers, None));

    let (mut writer, mut reader) = queue(store.account(), batch.schema()).unwrap();
    writer.push(&batch).unwrap();
    assert_eq!(reader.next().unwrap().unwrap().column(1), &expected);

    let keys = [SortKey::ascending("id")];
    let mut sorter = Sorter::new(store.account(), batch.schema(), keys).unwrap();
    sorter.push(&batch).unwrap();
    assert_eq!(sorter.finish().unwrap().next().unwrap().unwrap().column(1), &expected);

    let table = store.unnamed_dataset().table(batch.schema()).unwrap();
    table.get_or_compute(0, |writer| writer.write(&batch)).unwrap();
    assert_eq!(table.scan().open().unwrap().next().unwrap().unwrap().column(1), &expected);
}
