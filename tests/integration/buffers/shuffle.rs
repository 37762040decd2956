use super::pressure::{Arena, assert_fails, record};
use crate::support::{assert_nothing_held, noise, small};
use fastrand::Rng;
use forebay::buffer::{Hashed, Records, Shuffle};
use forebay::{ErrorKind, KIB, MIB};
use std::collections::VecDeque;

#[test]
fn shuffle_matches_deques_under_random_budgets() {
    for seed in 0..8 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let (store, mut arena) = Arena::new(rng);
        let partitions = [1, 7, 64, 300, 33, 32, 200, 1100][seed as usize];
        let mut shuffle = Shuffle::<Records>::new(&arena.query, (), partitions).unwrap();
        let mut twins = vec![VecDeque::new(); partitions];
        let compare = |rows: Hashed<Records>, twin: &mut VecDeque<(u64, Vec<u8>)>| {
            assert_eq!(rows.batch.len(), rows.hashes.len());
            for (record, hash) in rows.batch.iter().zip(rows.hashes) {
                assert!((hash, record.to_vec()) == twin.pop_front().unwrap());
            }
        };
        for _ in 0..60 {
            arena.stir(rng);
            let records: Vec<_> = (0..rng.usize(..1500)).map(|_| record(rng)).collect();
            let hashes: Vec<_> = records.iter().map(|_| rng.u64(..) >> rng.u8(..64)).collect();
            shuffle.push(&records.iter().collect(), &hashes).unwrap();
            for row in hashes.into_iter().zip(records) {
                twins[(row.0 % partitions as u64) as usize].push_back(row);
            }
            let partition = rng.usize(..partitions);
            match shuffle.pop(partition).unwrap() {
                Some(rows) => compare(rows, &mut twins[partition]),
                None => assert!(twins[partition].is_empty()),
            }
        }
        for (partition, twin) in twins.iter_mut().enumerate() {
            while let Some(rows) = shuffle.pop(partition).unwrap() {
                compare(rows, twin);
            }
            assert!(twin.is_empty());
        }
        assert!(arena.query.peak() <= arena.query.limit());
        drop((shuffle, arena));
        assert_nothing_held(&store);
    }
}

#[test]
fn a_thousand_partitions_spill_full_pages_and_write_each_row_at_most_twice() {
    let store = small(0).build().unwrap();
    let mut shuffle = Shuffle::<Records>::new(store.account(), (), 1000).unwrap();
    let _rival = store.account().reserve(store.account().available()).unwrap();
    let records = Records::from_iter((0..1000).map(|row| noise(row, 200)));
    let rng = &mut Rng::with_seed(0);
    for _ in 0..100 {
        shuffle.push(&records, &Vec::from_iter((0..1000).map(|_| rng.u64(..)))).unwrap();
    }
    let mut rows = 0;
    for partition in 0..1000 {
        while let Some(popped) = shuffle.pop(partition).unwrap() {
            rows += popped.batch.len();
        }
    }
    assert_eq!(rows, 100_000);
    // A row is stored with its length and its hash, and a block is padded to whole pages.
    let written = store.stats().disk_bytes_written as usize;
    assert!(written < 3 * rows * 216, "{written}");
}

#[cfg(feature = "arrow")]
#[test]
fn shuffle_keeps_columns_of_any_type() {
    use crate::support::arrays::{random_array, random_type};
    use crate::support::equality::same;
    use arrow_array::RecordBatch;

    let store = small(0).build().unwrap();
    for seed in 0..200 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let kind = random_type(rng, 2);
        let rows = if seed % 20 == 0 { 9000 } else { 300 };
        let column = random_array(rng, &kind, rows);
        let batch = RecordBatch::try_from_iter([("c", column.clone())]).unwrap();
        // A hash says which row it belongs to.
        let hashes: Vec<_> = (0..rows as u64).map(|row| row * 3 + rng.u64(..3)).collect();
        let mut shuffle = Shuffle::new(store.account(), batch.schema(), 3).unwrap();
        shuffle.push(&batch, &hashes).unwrap();
        let mut seen = 0;
        for partition in 0..3 {
            while let Some(Hashed { batch, hashes, .. }) = shuffle.pop(partition).unwrap() {
                batch.column(0).to_data().validate_full().unwrap();
                for (row, hash) in hashes.into_iter().enumerate() {
                    assert!(same(batch.column(0), row, &column, hash as usize / 3), "{kind}");
                }
                seen += batch.num_rows();
            }
        }
        assert_eq!(seen, rows);
    }
    assert_nothing_held(&store);
}

#[test]
fn revocation_frees_staged_rows_for_a_rival() {
    let store = small(0).memory(8 * MIB).build().unwrap();
    let mut shuffle = Shuffle::<Records>::new(store.account(), (), 32).unwrap();
    let all_but_the_minimum = store.account().available();
    let records = (0..32).map(|row| noise(row, 25 * KIB)).collect();
    shuffle.push(&records, &Vec::from_iter(0..32)).unwrap();
    let reserve = || store.account().reserve(all_but_the_minimum);
    assert!(reserve().is_err() && shuffle.revocations().is_requested());
    shuffle.answer_revocation().unwrap();
    let _rival = reserve().unwrap();
    for partition in 0..32 {
        assert!(shuffle.pop(partition).unwrap().unwrap().batch.get(0) == records.get(partition));
    }
}

#[test]
fn bad_arguments_change_nothing() {
    let store = small(0).build().unwrap();
    let new = |partitions| Shuffle::<Records>::new(store.account(), (), partitions);
    assert_fails(new(0), ErrorKind::InvalidInput, "needs a partition");
    assert_fails(new(usize::MAX), ErrorKind::TooLarge, "needs a minimum");
    let (mut shuffle, records) = (new(2).unwrap(), ["ash"].into_iter().collect());
    assert_fails(shuffle.push(&records, &[1, 2]), ErrorKind::InvalidInput, "given 2 hashes");
    assert_fails(shuffle.pop(2), ErrorKind::NotFound, "no partition 2");
    shuffle.push(&records, &[1]).unwrap();
    assert_eq!(shuffle.pop(1).unwrap().unwrap().batch, records);
}

#[cfg(feature = "arrow")]
#[test]
fn batch_of_another_schema_is_refused() {
    let store = small(0).build().unwrap();
    let batch = crate::support::tables::sample(0..1);
    let mut shuffle = Shuffle::new(store.account(), batch.schema(), 1).unwrap();
    let swapped = batch.project(&[2, 1, 0]).unwrap();
    assert_fails(shuffle.push(&swapped, &[0]), ErrorKind::TypeMismatch, "column 0 is named");
    shuffle.push(&batch, &[0]).unwrap();
    assert_eq!(shuffle.pop(0).unwrap().unwrap().batch, batch);
}
