//! What a shuffle costs in disk requests and in blocks.

use crate::support::disk::FakeDisk;
use crate::support::{assert_nothing_held, noise, small};
use forebay::MIB;
use forebay::buffer::{Records, Shuffle};

#[test]
fn a_shuffle_in_its_minimum_makes_few_requests_beside_the_reads_of_its_blocks() {
    const ROW_BYTES: usize = 500;
    const BYTES: usize = 40 * MIB;
    let batch: Records = (0..1000).map(|row| noise(row, ROW_BYTES)).collect();
    for (partitions, most_per_mib) in [(200, 80), (1000, 190)] {
        let disk = FakeDisk::default();
        let store = small(0).spill_file(disk.clone()).build().unwrap();
        let mut shuffle = Shuffle::new(store.account(), (), partitions).unwrap();
        let _rival = store.account().reserve(store.account().available()).unwrap();
        let mut rng = fastrand::Rng::with_seed(0);
        let mut rows = 0;
        while rows * ROW_BYTES < BYTES {
            shuffle.push(&batch, &Vec::from_iter(batch.iter().map(|_| rng.u64(..)))).unwrap();
            rows += batch.len();
        }
        for partition in 0..partitions {
            while let Some(popped) = shuffle.pop(partition).unwrap() {
                rows -= popped.batch.len();
            }
        }
        assert_eq!(rows, 0);
        let per_mib = disk.requests().len() / (BYTES / MIB);
        assert!(per_mib <= most_per_mib, "{per_mib} for each MiB with {partitions} partitions");
    }
}

#[test]
fn pops_between_pushes_leave_the_neighbours_few_blocks() {
    const PARTITIONS: u64 = 200;
    const ROUNDS: u64 = 300;
    let store = small(0).build().unwrap();
    let mut shuffle = Shuffle::<Records>::new(store.account(), (), PARTITIONS as usize).unwrap();
    let hashes = Vec::from_iter(0..PARTITIONS);
    for round in 0..ROUNDS {
        shuffle.push(&hashes.iter().map(|_| round.to_le_bytes()).collect(), &hashes).unwrap();
        assert_eq!(shuffle.pop(0).unwrap().unwrap().batch.len(), 1);
    }
    assert_eq!(store.stats().disk_bytes_written, 0);
    for partition in 1..PARTITIONS as usize {
        let blocks = Vec::from_iter(std::iter::from_fn(|| shuffle.pop(partition).unwrap()));
        assert!(blocks.len() < 10, "partition {partition} has {} blocks", blocks.len());
        let rows = blocks.iter().flat_map(|block| block.batch.iter());
        assert!(rows.eq((0..ROUNDS).map(u64::to_le_bytes)));
    }
    drop(shuffle);
    assert_nothing_held(&store);
}
