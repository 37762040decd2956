//! Rows by position.

use super::scans::spilled;
use super::{ids_in, partitioned, seeds, shapes, store, with_ids};
use crate::support::arrays::{random_array, random_type};
use crate::support::assert_nothing_held;
use crate::support::equality::same;
use crate::support::tables::{LAYOUTS, sample};
use arrow_array::{DictionaryArray, Int8Array, Int16Array, RunArray};
use fastrand::Rng;
use forebay::{ErrorKind, Layout, TableWriter, col};
use std::sync::Arc;

#[test]
fn rows_of_any_type_come_in_the_order_asked_for() {
    let store = store();
    for seed in seeds(60) {
        let mut rng = Rng::with_seed(seed);
        let types = [0, 1, 1, 2, 2].map(|depth| random_type(&mut rng, depth));
        let batch = with_ids(match seed % 20 {
            0 | 1 => shapes::columns(&mut rng, 3000),
            _ => types.map(|it| random_array(&mut rng, &it, 90)).into(),
        });
        let rows = batch.num_rows();
        let table = partitioned(&store, LAYOUTS[seed as usize % 2], &batch, rows * 2 / 5);
        for count in [0, 1, 5, 150] {
            let positions: Vec<_> = (0..count).map(|_| rng.u64(..rows as u64)).collect();
            let found = table.fetch(&positions).unwrap_or_else(|it| panic!("seed {seed}: {it}"));
            assert_eq!((found.schema(), found.num_rows()), (batch.schema(), count));
            for (found, source) in found.columns().iter().zip(batch.columns()) {
                found.to_data().validate_full().unwrap();
                let is_right = |(at, &row)| same(found, at, source, row as usize);
                assert!(
                    positions.iter().enumerate().all(is_right),
                    "seed {seed}: {}",
                    found.data_type()
                );
            }
        }
    }
    assert_nothing_held(&store);
}

#[test]
fn only_the_segments_that_have_the_rows_are_loaded() {
    let (store, table) = spilled(Layout::Compact);
    assert_eq!(ids_in(&table.fetch(&[399_999, 3, 399_999, 0]).unwrap()), [399_999, 3, 399_999, 0]);
    let bytes = store.stats().disk_bytes_read;
    assert!((1..table.size().cached_bytes / 6).contains(&bytes), "{bytes}");
    let spread: Vec<_> = (0..400_000).step_by(997).collect();
    assert!(
        ids_in(&table.fetch(&spread).unwrap()).into_iter().eq(spread.iter().map(|&it| it as i64))
    );
}

#[test]
fn positions_count_within_what_is_scanned() {
    let store = store();
    let table = partitioned(&store, Layout::Compact, &sample(0..25), 10);
    let partition = table.partition(10).unwrap();
    assert_eq!(ids_in(&partition.fetch(&[9, 0]).unwrap()), [19, 10]);
    assert_eq!(table.scan().no_columns().fetch(&[24, 3, 3]).unwrap().num_rows(), 3);
    for error in [partition.fetch(&[0, 10]), table.fetch(&[25]), table.fetch(&[u64::MAX])] {
        assert_eq!(error.unwrap_err().kind(), ErrorKind::NotFound);
    }
    for scan in [table.scan().filter(col("id").gt(3)), table.scan().limit(3)] {
        assert_eq!(scan.fetch(&[0]).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn rows_that_one_array_cannot_hold_are_too_large() {
    let store = store();
    let runs = RunArray::try_new(&Int16Array::from(vec![1, 2]), &Int16Array::from(vec![7, 8]));
    let table = partitioned(&store, Layout::Compact, &with_ids(vec![Arc::new(runs.unwrap())]), 2);
    assert_eq!(table.fetch(&[1, 0].repeat(20_000)).unwrap_err().kind(), ErrorKind::TooLarge);

    let keyed = |start| {
        let values = Arc::new(Int16Array::from_iter_values(start..start + 100));
        with_ids(vec![Arc::new(DictionaryArray::new(Int8Array::from_iter_values(0..100), values))])
    };
    let table = partitioned(&store, Layout::Compact, &keyed(0), 100);
    table.get_or_compute(1, |writer| writer.write(&keyed(100))).unwrap();
    assert_eq!(table.fetch(&Vec::from_iter(0..200)).unwrap_err().kind(), ErrorKind::TooLarge);
}

#[test]
fn a_dropped_partition_is_rebuilt_only_if_its_rows_are_wanted() {
    let store = store();
    let write = |index, writer: &mut TableWriter| {
        writer.write(&sample(index as i64 * 10..index as i64 * 10 + 10))
    };
    let table = store.unnamed_dataset().droppable(1, write).table(sample(0..1).schema()).unwrap();
    let partitions =
        [0, 1].map(|index| table.get_or_compute(index, |it| write(index, it)).unwrap());
    let mut pressure =
        vec![store.account().reserve(store.stats().limit - store.stats().used).unwrap()];
    while !partitions.iter().all(|it| it.is_dropped()) {
        pressure.push(store.account().reserve(64).unwrap());
    }
    drop(pressure);
    assert_eq!(table.statistics()[0].null_count, None);
    assert_eq!(ids_in(&table.fetch(&[12]).unwrap()), [12]);
    assert_eq!(partitions.map(|it| it.is_dropped()), [true, false]);
}
