//! Zeros and NaNs in keys.

use crate::support::equality::same;
use crate::support::floats::{NAN, OTHER_NAN, TYPES, floats, nested_forms};
use crate::support::group_states::{Digest, Rows, Trace, builder};
use crate::support::{assert_nothing_held, small};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use forebay::{FloatOrder, MIB};
use std::sync::Arc;

#[test]
fn zeros_are_one_group_and_so_are_nans_with_the_bits_of_their_first_row() {
    let store = small(0).build().unwrap();
    let values = [-0., -OTHER_NAN, 7., 0., NAN, -0., -NAN, -7.].map(Some);
    for plain in TYPES.iter().map(|data_type| floats(data_type, &values)) {
        for column in nested_forms(&plain) {
            let batch = RecordBatch::try_from_iter([("x", column.clone())]).unwrap();
            let mut grouper = builder(store.account()).batches(batch.schema(), ["x"]).unwrap();
            grouper.push(&batch, Rows::update).unwrap();
            let groups = grouper.finish().unwrap().next().unwrap().unwrap();

            // A dictionary comes back as its values.
            let input = if column.as_any_dictionary_opt().is_some() { &plain } else { &column };
            let mut members: Vec<_> = groups.states.into_iter().map(|rows| rows.0).collect();
            for (group, rows) in members.iter().enumerate() {
                assert!(same(&groups.keys[0], group, input, rows[0] as usize), "{column:?}");
            }
            members.sort();
            assert_eq!(members, [&[0, 3, 5][..], &[1, 4, 6], &[2], &[7]], "{column:?}");
        }
    }
}

#[test]
fn equal_floats_meet_again_after_spilling() {
    const IDS: usize = 30_000;
    for (order, rows_in_a_group) in [(FloatOrder::Sql, 2), (FloatOrder::Total, 1)] {
        let store = small(0).build().unwrap();
        let query = store.account().child("query").limit(MIB).open().unwrap();
        let first = |id: i64| [-0., 0., -NAN, OTHER_NAN][id as usize % 4];
        let batch = |value: &dyn Fn(i64) -> f64| {
            let ids = 0..IDS as i64;
            let values: ArrayRef = Arc::new(Float64Array::from_iter_values(ids.clone().map(value)));
            let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(ids));
            RecordBatch::try_from_iter([("x", values), ("id", ids)]).unwrap()
        };
        let batches = [batch(&first), batch(&|id| -first(id))];
        let builder = builder::<Digest>(&query).float_order(order).compress(false);
        let mut grouper = builder.batches(batches[0].schema(), ["x", "id"]).unwrap();
        batches.iter().for_each(|batch| grouper.push(batch, Digest::update).unwrap());

        let mut count = 0;
        for groups in grouper.finish().unwrap() {
            let groups = groups.unwrap();
            count += groups.states.len();
            assert!(groups.states.iter().all(|state| state.count as usize == rows_in_a_group));
            let values = groups.keys[0].as_primitive::<Float64Type>().values();
            let ids = groups.keys[1].as_primitive::<Int64Type>().values();
            for (value, &id) in values.iter().zip(ids).filter(|_| order == FloatOrder::Sql) {
                assert_eq!(value.to_bits(), first(id).to_bits());
            }
        }
        assert_eq!(count, 2 * IDS / rows_in_a_group);
        assert!(store.stats().disk_bytes_written > 0);
        assert_nothing_held(&store);
    }
}
