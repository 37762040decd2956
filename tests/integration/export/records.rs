//! Raw bytes, plain records, lists and values.

use super::frames::import_mutations;
use super::{exported, sample, store};
use crate::support::{assert_nothing_held, noise, put, read, small};
use forebay::{
    Blob, Dataset, ErrorKind, ListPartition, MIB, Partition, PodPartition, PodWriter, Store,
    ValuePartition,
};
use std::io::Read;

/// The dataset's name, which is also its sample's.
const KINDS: [&str; 4] = ["blob", "pods", "lists", "values"];

type Value = (String, Option<i64>);

fn pod(row: u32) -> [u32; 3] {
    [row, row * 3, !row]
}

/// Headers of three bytes need padding after them.
fn list(row: u32) -> ([u8; 3], Vec<u64>) {
    ([row as u8, 1, 2], (0..row % 5).map(|item| u64::from(row) << (8 * item)).collect())
}

fn value(row: u32) -> Value {
    ("é".repeat(row as usize % 4), (row % 2 == 1).then(|| i64::from(row) * -1000))
}

fn dataset(store: &Store, kind: &str) -> Dataset {
    let builder = store.unnamed_dataset();
    match kind {
        "blob" => Dataset::clone(&builder.blobs().unwrap()),
        "pods" => Dataset::clone(&builder.pods::<[u32; 3]>().unwrap()),
        "lists" => Dataset::clone(&builder.lists::<[u8; 3], u64>().unwrap()),
        _ => Dataset::clone(&builder.values::<Value>().unwrap()),
    }
}

fn written(store: &Store, kind: &str, rows: u32) -> Partition {
    let builder = store.unnamed_dataset();
    macro_rules! fill {
        ($dataset:expr, |$writer:ident, $row:ident| $push:expr) => {{
            let mut $writer = $dataset.unwrap().writer(0).unwrap();
            (0..rows).for_each(|$row| $push.unwrap());
            Partition::clone(&$writer.finish().unwrap())
        }};
    }
    match kind {
        "blob" => fill!(builder.blobs(), |writer, row| writer.extend_from_slice(&[row as u8])),
        "pods" => fill!(builder.pods(), |writer, row| writer.push(&pod(row))),
        "lists" => fill!(builder.lists(), |writer, row| writer.push(&list(row).0, &list(row).1)),
        _ => fill!(builder.values(), |writer, row| writer.push(&value(row))),
    }
}

/// Reads every record, and counts those that are as `written` makes them.
fn right_rows(kind: &str, partition: Partition) -> usize {
    let rows = 0..partition.rows() as u32;
    match kind {
        "blob" => {
            let bytes = read(&Blob::try_from(partition).unwrap()).unwrap();
            rows.filter(|&row| bytes[row as usize] == row as u8).count()
        }
        "pods" => {
            let pods = PodPartition::<[u32; 3]>::try_from(partition).unwrap();
            rows.filter(|&row| pods.get(row.into()).unwrap() == pod(row)).count()
        }
        "lists" => {
            let lists = ListPartition::<[u8; 3], u64>::try_from(partition).unwrap();
            let found =
                |row: u32| lists.get(row.into()).map(|it| (*it.header(), it.items().to_vec()));
            rows.filter(|&row| found(row).unwrap() == list(row)).count()
        }
        _ => {
            let values = ValuePartition::<Value>::try_from(partition).unwrap();
            rows.filter(|&row| values.get(row.into()).is_ok_and(|found| found == value(row)))
                .count()
        }
    }
}

fn sample_of(kind: &str) -> Vec<u8> {
    sample(kind, || exported(&written(&store(), kind, 9)))
}

#[test]
fn the_samples_hold_their_records_and_are_what_is_written_today() {
    let store = store();
    for kind in KINDS {
        let stream = sample_of(kind);
        assert_eq!(right_rows(kind, dataset(&store, kind).import(0, &stream[..]).unwrap()), 9);
        assert_eq!(exported(&written(&store, kind, 9)), stream);
    }
}

#[test]
fn streams_follow_each_other_and_leave_what_comes_after() {
    let (here, there) = (store(), store());
    let cases = KINDS.into_iter().flat_map(|kind| [0, 1, 50_000].map(|rows| (kind, rows)));
    let mut wire = Vec::new();
    for (kind, rows) in cases.clone() {
        written(&here, kind, rows).export(&mut wire).unwrap();
    }
    let mut input = wire.as_slice().chain(&b"the rest"[..]);
    for (kind, rows) in cases {
        let arrived = dataset(&there, kind).import(7, &mut input).unwrap();
        assert_eq!((arrived.index(), arrived.rows()), (7, rows.into()));
        assert_eq!(right_rows(kind, arrived), rows as usize);
    }
    assert_eq!(std::io::read_to_string(input).unwrap(), "the rest");
    [here, there].iter().for_each(assert_nothing_held);
}

#[test]
fn bytes_far_larger_than_both_budgets_move() {
    let (here, there) = (small(2).build().unwrap(), small(2).build().unwrap());
    let (bytes, target) = (noise(1, 40 * MIB), there.blobs("in").unwrap());
    let stream = exported(&put(&here.unnamed_dataset().blobs().unwrap(), 0, &bytes).unwrap());
    assert!(stream.len() < bytes.len() + bytes.len() / 1000);
    target.import(0, &stream[..]).unwrap();
    assert!(read(&target.partition(0).unwrap()).unwrap() == bytes);
    target.free();
    [here, there].iter().for_each(assert_nothing_held);
}

#[test]
fn a_stream_that_has_no_room_publishes_nothing() {
    let stream = exported(&put(&store().blobs("out").unwrap(), 0, &noise(1, 8 * MIB)).unwrap());
    let there = store();
    let target = there.unnamed_dataset().memory_only().blobs().unwrap();
    assert_eq!(target.import(0, &stream[..]).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert!(!target.contains(0));
    drop(target);
    assert_nothing_held(&there);
}

#[test]
fn another_kind_or_tag_is_a_mismatch() {
    let store = store();
    for (ours, theirs) in KINDS.into_iter().flat_map(|ours| KINDS.map(|theirs| (ours, theirs))) {
        let refusal = dataset(&store, ours).import(0, &sample_of(theirs)[..]).err();
        assert_eq!(
            refusal.map(|it| it.kind()),
            (ours != theirs).then_some(ErrorKind::TypeMismatch)
        );
    }
    let floats = store.dataset("floats").pods::<[f32; 3]>().unwrap();
    assert_eq!(
        floats.import(0, &sample_of("pods")[..]).unwrap_err().to_string(),
        r#"dataset "floats" holds pods("[f32; 3]" 12), but the stream has pods("[u32; 3]" 12)"#
    );
}

#[test]
fn a_bound_partition_writes_nothing() {
    let (store, mut stream) = (store(), Vec::new());
    let blob = put(&store.dataset("home").bound().blobs().unwrap(), 0, b"stays").unwrap();
    assert_eq!(blob.export(&mut stream).unwrap_err().kind(), ErrorKind::Bound);
    assert!(stream.is_empty());
}

#[test]
fn a_dropped_partition_is_rebuilt_to_be_exported() {
    let (here, there) = (store(), store());
    let fill = |_, writer: &mut PodWriter<[u32; 3]>| {
        (0..99_000).try_for_each(|row| writer.push(&pod(row)))
    };
    let pods = here.dataset("out").droppable(1, fill).pods().unwrap();
    let partition = pods.get_or_compute(0, |writer| fill(0, writer)).unwrap();
    drop(here.account().reserve(3 * MIB).unwrap());
    assert!(partition.is_dropped());
    let arrived = dataset(&there, "pods").import(0, &exported(&partition)[..]).unwrap();
    assert_eq!(right_rows("pods", arrived), 99_000);
}

#[test]
fn changed_records_are_refused_or_can_all_be_read() {
    let store = store();
    for kind in KINDS {
        let (target, mut whole) = (dataset(&store, kind), 0);
        let passed = import_mutations(&target, &sample_of(kind), 3000, |partition| {
            whole += usize::from(right_rows(kind, partition) == 9);
        });
        assert!(whole < passed && passed < 2000, "{kind}: {whole} of {passed}");
    }
    assert_nothing_held(&store);
}
