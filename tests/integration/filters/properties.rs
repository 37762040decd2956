//! Every predicate and combination, on every type and shape, in both layouts.

use super::oracle::Oracle;
use super::{ids_in, partitioned, seeds, shapes, store, with_ids};
use crate::support::arrays::{random_array, random_type};
use crate::support::assert_nothing_held;
use crate::support::equality::same;
use crate::support::tables::LAYOUTS;
use arrow_array::RecordBatch;
use fastrand::Rng;
use forebay::{FloatOrder, Layout, Table};

/// Tries `rounds` filters for each column, and returns how many segments they skipped.
fn compare(seed: u64, batch: &RecordBatch, tables: &[Table], rounds: usize) -> u64 {
    let (mut rng, mut skipped) = (Rng::with_seed(seed), 0);
    let (oracle, id) = (Oracle::new(&mut rng, batch), batch.num_columns() - 1);
    for (column, round) in (0..id).flat_map(|column| (0..rounds).map(move |round| (column, round)))
    {
        let (filter, answers) = oracle.filter(&mut rng, column, [0, 0, 1, 3][round % 4]);
        // Arrow's kernels have floats in the total order. `floats.rs` tests the default.
        let filter = filter.float_order(FloatOrder::Total);
        let passing = answers.iter().zip(0..).filter(|(answer, _)| *answer == Some(true));
        let limit = if rng.u8(..8) == 0 { rng.usize(..batch.num_rows()) } else { usize::MAX };
        let expected: Vec<i64> = passing.map(|(_, row)| row).take(limit).collect();
        let (shown, size) = ([column, rng.usize(..id), id], [90, 1024, 8192][rng.usize(..3)]);
        for table in tables {
            let case = || {
                let data_type = batch.column(column).data_type();
                format!(
                    "seed {seed}, {:?}, column {column} of {data_type}: {filter:?}",
                    table.layout()
                )
            };
            let scan = table.scan().columns(shown).filter(filter.clone());
            let (mut batches, mut found) =
                (scan.limit(limit).batch_size(size).open().unwrap(), Vec::new());
            for part in &mut batches {
                let (part, start) =
                    (part.unwrap_or_else(|error| panic!("{error}; {}", case())), found.len());
                assert!((1..=size).contains(&part.num_rows()), "{}", case());
                found.extend(ids_in(&part));
                for (array, &source) in part.columns().iter().zip(&shown[..2]) {
                    array.to_data().validate_full().unwrap();
                    // Comparing every row would take most of the time.
                    let mut rows =
                        found[start..].iter().enumerate().rev().step_by(1 + array.len() / 40);
                    let is_right = |(at, &row)| same(array, at, batch.column(source), row as usize);
                    assert!(rows.all(is_right), "column {source} differs; {}", case());
                }
            }
            assert!(found == expected, "{} rows, not {}; {}", found.len(), expected.len(), case());
            skipped += batches.counters().segments_skipped;
        }
    }
    skipped
}

#[test]
fn filters_on_any_type_agree_with_arrow() {
    let store = store();
    for seed in seeds(60) {
        let mut rng = Rng::with_seed(seed);
        let (rows, per_segment) = [(40, 3), (300, 130)][seed as usize % 2];
        let column = |depth| {
            let data_type = random_type(&mut rng, depth);
            random_array(&mut rng, &data_type, rows)
        };
        let batch = with_ids([0, 0, 0, 1, 1, 2].map(column).into());
        let tables = LAYOUTS.map(|layout| partitioned(&store, layout, &batch, per_segment));
        compare(seed, &batch, &tables, 8);
    }
    assert_nothing_held(&store);
}

#[test]
fn filters_on_data_of_any_shape_agree_with_arrow() {
    let (store, mut skipped) = (store(), 0);
    for seed in seeds(8) {
        let batch = with_ids(shapes::columns(&mut Rng::with_seed(seed), 5000));
        let tables = LAYOUTS.map(|layout| partitioned(&store, layout, &batch, 2300));
        skipped += compare(seed, &batch, &tables, 8);
    }
    assert!(skipped > 100, "{skipped}");
    assert_nothing_held(&store);
}

#[test]
fn filters_agree_with_arrow_over_the_segments_of_one_partition() {
    // A small budget cuts a partition into short segments, which may share tables.
    let store = crate::support::small(0).memory(16 * forebay::MIB).build().unwrap();
    for seed in seeds(1) {
        let batch = with_ids(shapes::columns(&mut Rng::with_seed(seed + 1000), 20_000));
        let table = partitioned(&store, Layout::Compact, &batch, 20_000);
        assert!(table.scan().batch_size(usize::MAX).open().unwrap().count() > 1);
        compare(seed, &batch, &[table], 6);
    }
}
