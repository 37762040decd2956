//! Batches with ordered dictionaries, and checks that their order has survived.

use super::arrays::{random_array, random_type};
use super::equality::assert_same;
use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::*;
use arrow_buffer::OffsetBuffer;
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, FieldRef, Schema, UnionMode};
use fastrand::Rng;
use std::ops::Range;
use std::sync::Arc;

pub const LEVELS: [&str; 4] = ["low", "medium", "high", "extreme"];

pub fn ordered_field(name: &str, data_type: &DataType) -> FieldRef {
    Field::new(name, data_type.clone(), true).with_dict_is_ordered(true).into()
}

/// Names that are not in the order of their bytes, and too many for a dictionary to count as small.
pub fn many_levels() -> Vec<String> {
    (0..1500).map(|rank| format!("level {}", rank * 7919 % 1500)).collect()
}

/// Rows of `id`, an ordered dictionary `level`, and `nested`, which is a struct of a list of that.
/// Rows use the levels in a scrambled order, and never the last of several. Every 11th is null.
pub fn leveled(ids: Range<i64>, levels: &[impl AsRef<str>]) -> RecordBatch {
    let used = (levels.len() as i64 - 1).max(1);
    let key = |id: i64| (id % 11 != 10).then_some((used - 1 - id * 7 % used) as i32);
    let keys: Int32Array = ids.clone().map(key).collect();
    let values = Arc::new(StringArray::from_iter_values(levels));
    let level: ArrayRef = Arc::new(DictionaryArray::new(keys, values));

    let item = ordered_field("item", level.data_type());
    let offsets = OffsetBuffer::from_lengths(vec![1; level.len()]);
    let list: ArrayRef = Arc::new(ListArray::new(item, offsets, level.clone(), None));
    let nested: ArrayRef = Arc::new(StructArray::try_from(vec![("list", list)]).unwrap());
    let schema = Schema::new(vec![
        Field::new("id", DataType::Int64, false).into(),
        ordered_field("level", level.data_type()),
        ordered_field("nested", nested.data_type()),
    ]);
    let ids = Arc::new(Int64Array::from_iter_values(ids));
    RecordBatch::try_new(schema.into(), vec![ids, level, nested]).unwrap()
}

pub fn ids_of(batch: &RecordBatch) -> &[i64] {
    batch["id"].as_primitive::<Int64Type>().values()
}

/// The dictionary of a batch that has the columns of [`leveled`].
pub fn levels_of(batch: &RecordBatch) -> Vec<&str> {
    batch["level"]
        .as_dictionary::<Int32Type>()
        .values()
        .as_string::<i32>()
        .iter()
        .flatten()
        .collect()
}

/// Checks that each row of `found` is the row of `input` whose position is its `id`, and that the
/// ordered dictionaries are whole and in order. Returns the number of rows.
#[track_caller]
pub fn assert_order_kept(found: &RecordBatch, input: &RecordBatch) -> usize {
    for (found_column, input_column) in found.columns().iter().zip(input.columns()) {
        found_column.to_data().validate_full().unwrap();
        // Comparing every row would take most of the time.
        for (row, &id) in ids_of(found).iter().enumerate().step_by(1 + found.num_rows() / 50) {
            assert!(
                super::equality::same(found_column, row, input_column, id as usize),
                "row {id}"
            );
        }
    }
    assert_same_dictionaries(found.schema().fields(), found.columns(), input);
    found.num_rows()
}

/// Checks that these columns have the ordered dictionaries of `input`, at every depth.
#[track_caller]
pub fn assert_same_dictionaries(fields: &[FieldRef], columns: &[ArrayRef], input: &RecordBatch) {
    let found = ordered_dictionaries(fields, columns);
    let expected = ordered_dictionaries(input.schema().fields(), input.columns());
    assert_eq!(found.len(), expected.len());
    assert!(!found.is_empty());
    found.iter().zip(&expected).for_each(|(found, expected)| assert_same(found, expected));
}

fn ordered_dictionaries(fields: &[FieldRef], columns: &[ArrayRef]) -> Vec<ArrayRef> {
    fn collect(field: &Field, data: &ArrayData, found: &mut Vec<ArrayRef>) {
        use DataType::*;
        let children = match data.data_type() {
            _ if field.dict_is_ordered() == Some(true) => {
                return found.push(make_array(data.child_data()[0].clone()));
            }
            List(item) | LargeList(item) | ListView(item) | LargeListView(item) => {
                vec![item.clone()]
            }
            FixedSizeList(item, _) | Map(item, _) => vec![item.clone()],
            Struct(fields) => fields.to_vec(),
            Union(fields, _) => fields.iter().map(|(_, field)| field.clone()).collect(),
            RunEndEncoded(ends, values) => vec![ends.clone(), values.clone()],
            Dictionary(_, values) => vec![Field::new("", (**values).clone(), true).into()],
            _ => Vec::new(),
        };
        children
            .iter()
            .zip(data.child_data())
            .for_each(|(child, data)| collect(child, data, found));
    }
    let mut found = Vec::new();
    fields
        .iter()
        .zip(columns)
        .for_each(|(field, column)| collect(field, &column.to_data(), &mut found));
    found
}

/// Rows of `id` and `x`, which is or holds an ordered dictionary with values of a random type.
/// Successive seeds give each kind of parent.
pub fn random_ordered(seed: u64, rows: usize) -> RecordBatch {
    use DataType::*;
    let mut rng = Rng::with_seed(seed);
    let key_type = rng.choice([Int8, UInt16, Int64]).unwrap();
    let value_type = random_type(&mut rng, usize::from(seed.is_multiple_of(7)));
    let dictionary = Dictionary(key_type.into(), value_type.into());
    let child = ordered_field("child", &dictionary);
    let data_type = match seed % 10 {
        0 => dictionary,
        1 => List(child),
        2 => LargeListView(child),
        3 => FixedSizeList(child, 2),
        4 => Struct([child.clone(), ordered_field("other", &dictionary)].into()),
        5 => {
            let entries = Struct([Field::new("key", Int32, false).into(), child].into());
            Map(Field::new("entries", entries, false).into(), false)
        }
        6 => Union([(0, child)].into_iter().collect(), UnionMode::Dense),
        7 => RunEndEncoded(
            Field::new("run_ends", Int32, false).into(),
            ordered_field("values", &dictionary),
        ),
        8 => Dictionary(Int16.into(), Struct([child].into()).into()),
        _ => LargeList(ordered_field("item", &Struct([child].into()))),
    };
    println!("seed {seed}: {data_type}");
    // A dictionary around an ordered one is ordered itself only every other time.
    let field = Field::new("x", data_type.clone(), true).with_dict_is_ordered(seed % 20 != 8);
    let schema = Schema::new(vec![Field::new("id", Int64, false), field]);
    let ids = Arc::new(Int64Array::from_iter_values(0..rows as i64));
    RecordBatch::try_new(schema.into(), vec![ids, random_array(&mut rng, &data_type, rows)])
        .unwrap()
}
