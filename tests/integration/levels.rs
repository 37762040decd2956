//! Storage levels, and rebuilding.

use crate::support::disk::FakeDisk;
use crate::support::{assert_nothing_held, noise, put, read, run_together, small};
use forebay::{BlobWriter, Blobs, Error, ErrorKind, KIB, MIB, PodWriter, Pods, Store};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, OnceLock};

const PARTITION: usize = 200 * KIB;

/// A droppable dataset, which counts its rebuilds.
struct Counted {
    blobs: Blobs,
    rebuilds: Arc<AtomicUsize>,
}

impl Counted {
    fn new(store: &Store, cost: u64, partitions: usize) -> Self {
        let rebuilds = Arc::new(AtomicUsize::new(0));
        let count = rebuilds.clone();
        let rebuild = move |index, writer: &mut BlobWriter| {
            count.fetch_add(1, Relaxed);
            writer.extend_from_slice(&noise(index, PARTITION))
        };
        let blobs = store.unnamed_dataset().droppable(cost, rebuild).blobs().unwrap();
        (0..partitions)
            .for_each(|index| drop(put(&blobs, index, &noise(index, PARTITION)).unwrap()));
        Self { blobs, rebuilds }
    }

    fn check(&self, index: usize) {
        assert!(read(&self.blobs.partition(index).unwrap()).unwrap() == noise(index, PARTITION));
    }

    /// Reads every partition, and says how many were rebuilt since the previous pass.
    fn pass(&self) -> usize {
        (0..self.blobs.partitions().len()).for_each(|index| self.check(index));
        self.rebuilds.swap(0, Relaxed)
    }
}

#[test]
fn memory_only_partitions_stay_and_refuse_what_does_not_fit() {
    let store = small(2).build().unwrap();
    let kept = store.dataset("kept").memory_only().blobs().unwrap();
    let blob = put(&kept, 0, &noise(0, 2 * MIB)).unwrap();
    put(&store.blobs("spillable").unwrap(), 0, &noise(1, 8 * MIB)).unwrap();
    assert_eq!(put(&kept, 1, &noise(2, 2 * MIB)).unwrap_err().kind(), ErrorKind::OutOfMemory);
    store.account().spill().unwrap();
    assert!(read(&blob).unwrap() == noise(0, 2 * MIB));
    assert_eq!((kept.size().disk_only_bytes, store.stats().disk_bytes_read), (0, 0));
}

#[test]
fn droppable_partitions_never_touch_the_disk_and_a_loop_keeps_some() {
    for builder in [small(2), small(0).no_spill()] {
        let store = builder.build().unwrap();
        let data = Counted::new(&store, 1, 40);
        let rebuilt = [(); 3].map(|()| data.pass());
        assert!((20..=24).contains(&rebuilt[2]), "{rebuilt:?}");
        assert_eq!(store.stats().disk_bytes_written, 0);
        drop(data);
        assert_nothing_held(&store);
    }
}

#[test]
fn droppable_partitions_in_use_displace_stale_ones_of_the_same_cost() {
    let store = small(0).build().unwrap();
    let (_stale, fresh) = (Counted::new(&store, 1, 20), Counted::new(&store, 1, 12));
    assert_eq!([(); 4].map(|()| fresh.pass())[3], 0);
}

#[test]
fn the_partition_that_is_dear_to_rebuild_stays() {
    for dear_first in [true, false] {
        let store = small(2).build().unwrap();
        let early = dear_first.then(|| Counted::new(&store, 100, 12));
        let cheap = Counted::new(&store, 1, 20);
        let dear = early.unwrap_or_else(|| Counted::new(&store, 100, 12));
        for _ in 0..4 {
            assert!(cheap.pass() >= 12);
            assert_eq!(dear.pass(), 0);
        }
    }
}

#[test]
fn a_cheap_partition_in_constant_use_outlasts_cold_dear_ones() {
    let store = small(0).build().unwrap();
    let cheap = Counted::new(&store, 1, 1);
    let dear = Counted::new(&store, 100, 10);
    for index in 10..60 {
        cheap.check(0);
        cheap.check(0);
        put(&dear.blobs, index, &noise(index, PARTITION)).unwrap();
    }
    assert_eq!(cheap.pass(), 0);
}

#[test]
fn readers_of_a_dropped_partition_share_one_rebuild_and_its_ticket_holds() {
    let store = small(0).build().unwrap();
    let data = Counted::new(&store, 1, 1);
    let ticket = data.blobs.partition(0).unwrap().ticket();
    store.account().spill().unwrap();
    assert!(store.resolve(&ticket).unwrap().is_dropped() && store.stats().used < 8 * KIB);
    let start = Barrier::new(6);
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| (start.wait(), data.check(0)));
        }
    });
    assert_eq!((data.pass(), data.blobs.partition(0).unwrap().ticket()), (1, ticket));
}

#[test]
fn a_droppable_partition_larger_than_the_budget_spills() {
    let store = small(2).build().unwrap();
    let rebuild = |_, writer: &mut BlobWriter| writer.extend_from_slice(&noise(0, 9 * MIB));
    let blobs = store.dataset("large").droppable(1, rebuild).blobs().unwrap();
    let blob = blobs.get_or_compute(0, |writer| rebuild(0, writer)).unwrap();
    assert!(read(&blob).unwrap() == noise(0, 9 * MIB));
}

#[test]
fn a_rebuild_that_fails_or_gives_other_rows_is_an_error_and_is_tried_again() {
    let store = small(0).build().unwrap();
    let calls = AtomicUsize::new(0);
    let rebuild = move |_, writer: &mut PodWriter<u32>| match calls.fetch_add(1, Relaxed) {
        0 => Err(Error::external("the source is down")),
        1 => writer.extend_from_slice(&[1, 2]),
        _ => writer.extend_from_slice(&[1, 2, 3]),
    };
    let pods = store.dataset("fickle").droppable(1, rebuild).pods::<u32>().unwrap();
    let partition = pods.get_or_compute(0, |writer| writer.extend_from_slice(&[1, 2, 3])).unwrap();
    store.account().spill().unwrap();
    assert_eq!(partition.get(0).unwrap_err().kind(), ErrorKind::External);
    let error = partition.get(0).unwrap_err();
    assert!(
        error.kind() == ErrorKind::NotReproduced
            && error.to_string().contains("gave 2 rows, but it had 3")
    );
    assert_eq!(partition.get(2).unwrap(), 3);
}

#[test]
fn a_rebuild_function_of_another_format_is_refused() {
    let store = small(0).build().unwrap();
    let wrong = store.dataset("x").rebuild(|_, _: &mut PodWriter<u64>| Ok(())).pods::<u32>();
    assert!(wrong.unwrap_err().kind() == ErrorKind::TypeMismatch && store.get("x").is_none());
}

#[test]
fn a_damaged_partition_is_rebuilt_once_and_the_read_goes_on_from_its_row() {
    for (threads, shorten) in [(0, false), (2, false), (2, true)] {
        let disk = FakeDisk::default();
        let store = small(threads).spill_file(disk.clone()).build().unwrap();
        let rebuilds = Arc::new(AtomicUsize::new(0));
        let count = rebuilds.clone();
        let rebuild = move |_, writer: &mut BlobWriter| {
            count.fetch_add(1, Relaxed);
            writer.extend_from_slice(&noise(0, 2 * MIB))
        };
        let blobs = store.dataset("mended").rebuild(rebuild).blobs().unwrap();
        // Other writers make its segments shorter than those of the rebuild.
        let rivals = [1, 2, 3, 4].map(|index| blobs.writer(index).unwrap());
        let blob = put(&blobs, 0, &noise(0, 2 * MIB)).unwrap();
        drop(rivals);
        store.account().spill().unwrap();
        let mut bytes = disk.bytes.lock().unwrap();
        for at in [100 * KIB, 900 * KIB] {
            bytes[at] ^= 1;
        }
        bytes.truncate(if shorten { MIB } else { usize::MAX });
        drop(bytes);
        for _ in 0..2 {
            assert!(read(&blob).unwrap() == noise(0, 2 * MIB));
        }
        assert_eq!(rebuilds.load(Relaxed), 1);
        drop(blob);
        blobs.free();
        assert_nothing_held(&store);
    }
}

#[cfg(feature = "arrow")]
#[test]
fn a_scan_rebuilds_dropped_partitions_as_it_reaches_them_even_after_a_free() {
    use crate::support::tables::{assert_same_rows, sample};

    let rows = |index: usize| sample(index as i64 * 20_000..(index as i64 + 1) * 20_000);
    let rebuild = move |index, writer: &mut forebay::TableWriter| writer.write(&rows(index));
    let store = small(2).no_spill().build().unwrap();
    let table = store
        .dataset("t")
        .layout(forebay::Layout::Plain)
        .droppable(1, rebuild)
        .table(rows(0).schema())
        .unwrap();
    (0..20).for_each(|index| {
        drop(table.get_or_compute(index, |writer| rebuild(index, writer)).unwrap())
    });
    assert_eq!(
        table
            .scan()
            .unordered()
            .open()
            .unwrap()
            .map(|batch| batch.unwrap().num_rows())
            .sum::<usize>(),
        400_000
    );
    let scan = table.scan().open().unwrap();
    table.free();
    assert_same_rows(scan, &[sample(0..400_000)]);
    assert_nothing_held(&store);
}

/// Far more rebuilds, one inside the other, than fit on a thread's stack.
const CHAIN_LENGTH: u64 = 5000;

/// Runs `body` on a thread with the stack that Rust gives one by default.
fn on_a_default_stack(body: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(2 * MIB).spawn_scoped(scope, body).unwrap();
    });
}

/// The last of a chain of dropped datasets. Each holds one more than the one that it is rebuilt
/// from, and only its rebuild function keeps that one alive.
fn dropped_chain(
    store: &Store,
    length: u64,
    first: impl Fn(usize, &mut PodWriter<u64>) -> forebay::Result<()> + Send + Sync + 'static,
) -> Pods<u64> {
    let mut last = store.unnamed_dataset().droppable(1, first).pods::<u64>().unwrap();
    last.get_or_compute(0, |writer| writer.push(&0)).unwrap();
    for value in 1..=length {
        let add_one = move |index, writer: &mut PodWriter<u64>| {
            writer.push(&(last.partition(index)?.get(0)? + 1))
        };
        last = store.unnamed_dataset().droppable(1, add_one).pods().unwrap();
        last.get_or_compute(0, |writer| writer.push(&value)).unwrap();
    }
    store.account().spill().unwrap();
    last
}

#[test]
fn a_chain_of_thousands_of_datasets_is_rebuilt_and_then_dropped() {
    on_a_default_stack(|| {
        let store = Store::builder().memory(64 * MIB).build().unwrap();
        let last = dropped_chain(&store, CHAIN_LENGTH, |_, writer| writer.push(&0));
        assert_eq!(last.partition(0).unwrap().get(0).unwrap(), CHAIN_LENGTH);
        drop(last);
        assert_nothing_held(&store);
    });
}

#[test]
fn freeing_the_last_of_a_long_chain_frees_all_of_it() {
    on_a_default_stack(|| {
        let store = Store::builder().memory(64 * MIB).build().unwrap();
        let last = dropped_chain(&store, CHAIN_LENGTH, |_, writer| writer.push(&0));
        last.free();
        assert_nothing_held(&store);
    });
}

#[cfg(feature = "arrow")]
#[test]
fn a_long_chain_of_tables_is_rebuilt_through_scans() {
    use crate::support::tables::{assert_same_rows, sample};

    on_a_default_stack(|| {
        let store = Store::builder().memory(64 * MIB).build().unwrap();
        let rows = sample(0..3);
        let mut last = crate::support::tables::cache(
            &store,
            forebay::Layout::Compact,
            rows.schema(),
            std::slice::from_ref(&rows),
        );
        for _ in 0..1000 {
            let copy = move |_, writer: &mut forebay::TableWriter| {
                last.scan().open()?.try_for_each(|batch| writer.write(&batch?))
            };
            last = store.unnamed_dataset().droppable(1, copy).table(rows.schema()).unwrap();
            last.get_or_compute(0, |writer| writer.write(&rows)).unwrap();
        }
        store.account().spill().unwrap();
        assert_same_rows(last.scan().open().unwrap(), &[rows]);
    });
}

#[test]
fn an_error_or_a_panic_at_the_start_of_a_long_chain_reaches_its_reader() {
    let store = Store::builder().memory(64 * MIB).build().unwrap();
    let calls = AtomicUsize::new(0);
    let last = dropped_chain(&store, 700, move |_, writer| match calls.fetch_add(1, Relaxed) {
        0 => Err(Error::external("the source is down")),
        1 => std::panic::panic_any("planned"),
        _ => writer.push(&0),
    });
    let read_last = || last.partition(0).unwrap().get(0);
    assert_eq!(read_last().unwrap_err().to_string(), "the source is down");
    let panic = std::panic::catch_unwind(std::panic::AssertUnwindSafe(read_last)).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"planned"));
    assert_eq!(read_last().unwrap(), 700);
}

#[test]
fn a_long_chain_that_leads_back_to_its_end_is_an_error() {
    let store = Store::builder().memory(64 * MIB).build().unwrap();
    let end = Arc::new(OnceLock::<Pods<u64>>::new());
    let seen_by_first = end.clone();
    let last = dropped_chain(&store, 700, move |index, writer| {
        writer.push(&seen_by_first.get().unwrap().partition(index)?.get(0)?)
    });
    end.set(last.clone()).unwrap();
    let partition = last.partition(0).unwrap();
    let outcome = run_together([move || partition.get(0)]).remove(0);
    assert!(outcome.unwrap_err().to_string().contains("needs that same partition"));
    last.free();
    assert_nothing_held(&store);
}

#[test]
fn rebuilds_that_need_each_other_fail_instead_of_deadlocking() {
    let store = small(0).build().unwrap();
    let itself = Arc::new(OnceLock::<Pods<u64>>::new());
    let seen_by_rebuild = itself.clone();
    let both_rebuilding = Barrier::new(2);
    let calls = AtomicUsize::new(0);
    let copy_the_other = move |index: usize, writer: &mut PodWriter<u64>| {
        if calls.fetch_add(1, Relaxed) >= 2 {
            return writer.push(&7);
        }
        both_rebuilding.wait();
        writer.push(&seen_by_rebuild.get().unwrap().partition(1 - index)?.get(0)?)
    };
    let pods = store.dataset("circular").droppable(1, copy_the_other).pods::<u64>().unwrap();
    itself.set(pods.clone()).unwrap();
    let partitions = [0, 1].map(|index| pods.get_or_compute(index, |it| it.push(&7)).unwrap());
    store.account().spill().unwrap();

    let outcomes = run_together(partitions.map(|partition| move || partition.get(0)));
    let outcomes: Vec<_> = outcomes.into_iter().map(|it| it.map_err(|it| it.kind())).collect();
    assert!(outcomes.contains(&Ok(7)) && outcomes.contains(&Err(ErrorKind::Deadlock)));
}
