//! No mistake in a safe call makes an invalid array.

use arrow_array::{BinaryArray, BooleanArray, DictionaryArray, Int8Array, Int32Array, UnionArray};
use arrow_schema::{FieldRef, UnionFields};

use super::arrays::{random_array, random_type};
use super::*;
use crate::{DictionaryOrders, ErrorKind, TrustedColumn};

fn not_text() -> ArrayRef {
    Arc::new(BinaryArray::from_iter_values([[0xff], [0xfe]]))
}

#[test]
fn any_array_comes_back_from_the_safe_way_to_encode() {
    let mut rng = seeded();
    for round in 0..200 {
        let data_type = random_type(&mut rng, round % 3);
        let len = rng.usize(..500);
        let start = rng.usize(..=len / 2);
        let array = random_array(&mut rng, &data_type, len).slice(start, len - start);
        let column = TrustedColumn::encode(&array, SearchEffort::Full).unwrap();
        assert_reads(&mut rng, &Decoder::open(&column).unwrap(), &array);
    }
}

#[test]
fn a_union_whose_child_is_unlike_its_field_is_not_trusted() {
    let fields = UnionFields::from_iter([(0, Arc::new(Field::new("text", DataType::Utf8, true)))]);
    let union = UnionArray::try_new(fields, vec![0, 0].into(), None, vec![not_text()]).unwrap();
    let error = TrustedColumn::encode(&union, SearchEffort::Full).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::TypeMismatch);
}

#[test]
fn spans_of_other_columns_are_refused() {
    let text: ArrayRef = Arc::new(StringArray::from(vec!["a", "b"]));
    let mut staging = staging_for(&DataType::Utf8);
    for columns in [vec![not_text()], vec![], vec![text.clone(), text]] {
        let error = staging.push_spans(&columns, &[0..1, 1..2]).unwrap_err();
        assert_eq!((error.kind(), staging.rows()), (ErrorKind::TypeMismatch, 0));
    }
}

#[test]
fn spans_must_ascend_within_the_columns() {
    // The bitmap is longer than the slice, so copying past the slice's end would not panic.
    let columns: [ArrayRef; 1] = [Arc::new(BooleanArray::from(vec![true; 64]).slice(0, 8))];
    let mut staging = staging_for(&DataType::Boolean);
    staging.push_spans(&columns, &[]).unwrap();
    staging.push_spans(&columns, &[0..2, 2..3, 7..8]).unwrap();
    for bounds in [[0, 4, 3, 5], [4, 5, 0, 1], [0, 1, 2, 2], [0, 1, 5, 3], [0, 1, 7, 9]] {
        let spans = [bounds[0]..bounds[1], bounds[2]..bounds[3]];
        let error = staging.push_spans(&columns, &spans).unwrap_err();
        assert_eq!((error.kind(), staging.rows()), (ErrorKind::InvalidInput, 4), "{spans:?}");
    }
}

#[test]
fn a_malformed_type_gives_no_array_even_of_no_rows() {
    let item = Arc::new(Field::new("item", DataType::Int32, false));
    for data_type in [DataType::FixedSizeList(item.clone(), -1), DataType::Map(item, false)] {
        let error = staging_for(&data_type).take().next().unwrap().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{data_type}");
    }
}

#[test]
fn an_ordered_dictionary_merges_only_with_values_of_its_type() {
    let orders_of = |values: DataType| {
        let field = Field::new_dictionary("level", DataType::Int8, values, true);
        DictionaryOrders::new([&FieldRef::new(field.with_dict_is_ordered(true))])
    };
    let dictionary_of =
        |values| -> ArrayRef { Arc::new(DictionaryArray::new(Int8Array::from(vec![0]), values)) };
    let binary = dictionary_of(not_text());
    let error = orders_of(DataType::Utf8).prepare(|_| &binary).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::TypeMismatch);

    // Changes that were prepared for other fields give the remembered values another type.
    let numbers = dictionary_of(Arc::new(Int32Array::from(vec![1])));
    let mut orders = orders_of(DataType::Binary);
    orders.commit(orders_of(DataType::Int32).prepare(|_| &numbers).unwrap());
    assert_eq!(orders.prepare(|_| &binary).err().unwrap().kind(), ErrorKind::TypeMismatch);
}
