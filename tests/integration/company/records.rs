//! Writers and readers of bytes, plain records, lists and serde values.

use super::{at_once, counting_refusals, take_all_memory};
use crate::support::{self, noise, put, read};
use forebay::{ErrorKind, KIB, MIB, MIN_MEMORY, Partition, Store};
use std::io::{BufRead, Read};
use std::sync::atomic::Ordering::Relaxed;

fn exported(partition: &Partition) -> Vec<u8> {
    let mut stream = Vec::new();
    partition.export(&mut stream).unwrap();
    stream
}

#[test]
fn a_thousand_open_writers_of_every_format_finish_on_one_thread() {
    const EACH: usize = 250;
    const ROUNDS: usize = 3;
    let (store, refusals) = counting_refusals();
    let blobs = store.unnamed_dataset().blobs().unwrap();
    let pods = store.unnamed_dataset().pods::<[u8; 3]>().unwrap();
    let lists = store.unnamed_dataset().lists::<u64, u8>().unwrap();
    let values = store.unnamed_dataset().values::<String>().unwrap();
    let bytes = |index: usize, round: usize| noise(index * ROUNDS + round, 6000);
    let text = |index: usize, round: usize| format!("{index:4}{round:2}").repeat(1000);

    let mut writers = Vec::from_iter((0..EACH).map(|at| {
        let of_bytes = (blobs.writer(at).unwrap(), pods.writer(at).unwrap());
        (of_bytes, lists.writer(at).unwrap(), values.writer(at).unwrap())
    }));
    for round in 0..ROUNDS {
        for (index, ((blob, pod), list, value)) in writers.iter_mut().enumerate() {
            let bytes = bytes(index, round);
            blob.extend_from_slice(&bytes).unwrap();
            pod.extend_from_slice(bytemuck::cast_slice(&bytes)).unwrap();
            list.push(&(round as u64), &bytes).unwrap();
            value.push(&text(index, round)).unwrap();
        }
    }
    for (index, ((blob, pod), list, value)) in writers.into_iter().enumerate() {
        let all = (0..ROUNDS).map(|round| bytes(index, round)).collect::<Vec<_>>().concat();
        assert!(read(&blob.finish().unwrap()).unwrap() == all);
        let only_block = pod.finish().unwrap().blocks().unwrap().next().unwrap().unwrap();
        assert!(only_block.as_flattened() == all);
        let (list, value) = (list.finish().unwrap(), value.finish().unwrap());
        let record = list.get(1).unwrap();
        assert!(*record.header() == 1 && record.items() == bytes(index, 1));
        assert!(value.get(2).unwrap() == text(index, 2));
    }
    assert_eq!(refusals.load(Relaxed), 0);
    drop((blobs, pods, lists, values));
    support::assert_nothing_held(&store);
}

#[test]
fn writers_whose_memory_is_taken_at_random_store_the_very_bytes_of_a_lone_one() {
    for seed in support::seeds(4) {
        let streams = |is_disturbed: bool| {
            let mut random = fastrand::Rng::with_seed(seed);
            let store = support::small(0).build().unwrap();
            let mut pods = store.unnamed_dataset().pods::<[u16; 3]>().unwrap().writer(0).unwrap();
            let lists = store.unnamed_dataset().lists::<[u8; 3], u16>().unwrap();
            let mut lists = lists.writer(0).unwrap();
            let source = noise(seed as usize, 600 * KIB);
            for number in 0..3000 {
                let most =
                    [2, 20, 200, 100_000][random.usize(..3) + usize::from(number % 500 == 9)];
                let len = 6 * random.usize(..most);
                let items: Vec<u16> = bytemuck::pod_collect_to_vec(&source[number..][..len]);
                pods.extend_from_slice(bytemuck::cast_slice(&items)).unwrap();
                lists.push(&[number as u8, 1, 2], &items).unwrap();
                if random.u8(..30) == 0 && is_disturbed {
                    take_all_memory(&store);
                }
            }
            [exported(&pods.finish().unwrap()), exported(&lists.finish().unwrap())]
        };
        assert!(streams(true) == streams(false), "seed {seed}");
    }
}

#[test]
fn writers_on_many_threads_have_the_blocks_of_a_lone_one() {
    let (store, refusals) = counting_refusals();
    let lists = store.unnamed_dataset().lists::<u32, u8>().unwrap();
    let write = |index: usize| {
        let mut writer = lists.writer(index).unwrap();
        (0..100).for_each(|row| writer.push(&row, &noise(row as usize, 3000)).unwrap());
        writer.finish().unwrap()
    };
    let alone = exported(&write(0));
    at_once(48, |index| assert!(exported(&write(index)) == alone));
    assert_eq!(refusals.load(Relaxed), 0);
}

#[test]
fn a_writer_with_no_room_to_join_its_pieces_makes_each_a_block() {
    let store = support::small(0).build().unwrap();
    let mut writer = store.unnamed_dataset().blobs().unwrap().writer(0).unwrap();
    let bytes = noise(1, 240 * KIB);
    for part in bytes.chunks(60 * KIB) {
        writer.extend_from_slice(part).unwrap();
        take_all_memory(&store);
    }
    let _rival = store.account().reserve(MIN_MEMORY - 128 * KIB).unwrap();
    let blob = writer.finish().unwrap();
    assert_eq!(blob.blocks().unwrap().count(), 4);
    assert!(read(&blob).unwrap() == bytes);
}

#[test]
fn a_thread_that_holds_the_budget_itself_gets_one_error_from_its_writer() {
    let (store, refusals) = counting_refusals();
    let mut writer = store.unnamed_dataset().blobs().unwrap().writer(0).unwrap();
    writer.extend_from_slice(b"early").unwrap();
    let _all = store.account().reserve(MIN_MEMORY - 32 * KIB).unwrap();
    for bytes in [&noise(0, MIB)[..], b"x", b""] {
        assert_eq!(writer.extend_from_slice(bytes).unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
    assert_eq!(refusals.load(Relaxed), 1);
}

/// So many partitions of each of two formats, with one full block in each, and all on disk.
fn spilled(store: &Store, partitions: usize) -> (forebay::Blobs, forebay::Values<String>) {
    let blobs = store.unnamed_dataset().blobs().unwrap();
    let values = store.unnamed_dataset().values::<String>().unwrap();
    for index in 0..partitions {
        put(&blobs, index, &noise(index, 256 * KIB)).unwrap();
        let mut writer = values.writer(index).unwrap();
        (0..4).for_each(|row| writer.push(&value(index, row)).unwrap());
        writer.finish().unwrap();
    }
    store.account().spill().unwrap();
    (blobs, values)
}

fn value(partition: usize, row: usize) -> String {
    format!("{partition:3}{row}").repeat([10, 30_000][row % 2])
}

#[test]
fn one_thread_interleaves_more_readers_than_the_budget_holds() {
    let (store, refusals) = counting_refusals();
    let (blobs, values) = spilled(&store, 40);
    let mut readers = Vec::from_iter((0..40).map(|at| {
        let reader = blobs.partition(at).unwrap().reader().unwrap();
        (reader, Vec::new(), values.partition(at).unwrap().iter().unwrap())
    }));
    for row in 0..4 {
        for (index, (reader, seen, values)) in readers.iter_mut().enumerate() {
            reader.by_ref().take([7, 50_000][row % 2]).read_to_end(seen).unwrap();
            // A look at what comes next, which is not consumed, holds no block either.
            assert!(!reader.fill_buf().unwrap().is_empty());
            assert!(values.next().unwrap().unwrap() == value(index, row));
        }
    }
    for (index, (mut reader, mut seen, mut values)) in readers.into_iter().enumerate() {
        reader.read_to_end(&mut seen).unwrap();
        assert!(seen == noise(index, 256 * KIB) && values.next().is_none());
    }
    assert_eq!(refusals.load(Relaxed), 0);
}

#[test]
fn many_threads_get_records_from_more_blocks_than_the_budget_holds() {
    let (store, refusals) = counting_refusals();
    let (_, values) = spilled(&store, 64);
    at_once(64, |thread| {
        for row in 0..4 {
            let index = (thread + 17 * row) % 64;
            assert!(values.partition(index).unwrap().get(row as u64).unwrap() == value(index, row));
        }
    });
    assert_eq!(refusals.load(Relaxed), 0);
}
