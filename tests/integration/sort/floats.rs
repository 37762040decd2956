//! Zeros and NaNs in sort keys.

use super::batches::assert_sorts;
use crate::support::floats::{SPECIAL, TYPES, floats, nested_forms, sql_cmp};
use crate::support::small;
use arrow_array::{ArrayRef, Int32Array, RecordBatch};
use forebay::buffer::{SortKey, Sorter};
use std::sync::Arc;

#[test]
fn zeros_tie_and_so_do_nans_which_are_greatest() {
    let store = small(0).build().unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let values: Vec<_> = (0..200).map(|_| rng.choice(SPECIAL)).collect();
    // A second key breaks some of the ties, and the order of arrival breaks the rest.
    let tiebreaks: Vec<i32> = (0..200).map(|_| rng.i32(0..3)).collect();
    let tiebreak_column: ArrayRef = Arc::new(Int32Array::from(tiebreaks.clone()));

    for column in TYPES.iter().flat_map(|data_type| nested_forms(&floats(data_type, &values))) {
        let columns = [("x", column), ("tiebreak", tiebreak_column.clone())];
        let input = [RecordBatch::try_from_iter(columns).unwrap()];
        for (descending, limit) in [(false, 200), (true, 200), (true, 30)] {
            let mut order: Vec<_> = (0..values.len()).map(|row| (0, row)).collect();
            order.sort_by(|&(_, a), &(_, b)| {
                let by_value = sql_cmp(values[a].unwrap(), values[b].unwrap());
                let by_value = if descending { by_value.reverse() } else { by_value };
                by_value.then(tiebreaks[a].cmp(&tiebreaks[b]))
            });
            let first = if descending { SortKey::descending("x") } else { SortKey::ascending("x") };
            let keys = [first, SortKey::ascending("tiebreak")];
            let sorter =
                Sorter::builder(store.account()).limit(limit).batches(input[0].schema(), keys);
            // This compares bits, so each row must also keep its own zero or NaN.
            assert_sorts(sorter.unwrap(), &input, &order[..limit]);
        }
    }
}
