//! A buffer that is left idle with revocable memory holds up nobody, even on its own thread.
//!
//! These stores have no patience, so a request that would wait for a buffer's owner fails at once.

use crate::support::disk::{FakeDisk, Request};
use crate::support::group_states::{Digest, Trace, builder};
use crate::support::tables::{assert_same_rows, cache, sample};
use crate::support::{assert_nothing_held, eventually, noise, run_together, small};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use forebay::buffer::{
    GroupState, Grouper, HashJoin, Hashed, PodState, RecordGrouper, RecordSorter, Records, Shuffle,
    SortKey, Sorter,
};
use forebay::{Account, ErrorKind, KIB, Layout, MIB, Store, StoreBuilder};
use futures_lite::future::block_on;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

const BUDGET: usize = 16 * MIB;
const ROW_BYTES: usize = 2 * KIB;

fn impatient(threads: usize) -> StoreBuilder {
    small(threads).memory(BUDGET).revocation_patience(Duration::ZERO)
}

/// Runs a buffer over about so many bytes and checks its output. It calls its last argument now and
/// then, between two calls of the buffer, and while it has borrowed a row.
type Job = fn(&Account, usize, &mut dyn FnMut());
const RECLAIMABLE_JOBS: [Job; 5] =
    [sort_records, sort_batches, group_records, group_batches, shuffle];

/// The key of a row. Each comes twice, far apart.
fn key_of(row: usize, rows: usize) -> usize {
    row * 7919 % (rows / 2)
}

fn sort_records(account: &Account, bytes: usize, meanwhile: &mut dyn FnMut()) {
    let rows = bytes / ROW_BYTES;
    let mut sorter = RecordSorter::new(account).unwrap();
    for row in 0..rows {
        let value = row.to_le_bytes().repeat(ROW_BYTES / 8);
        sorter.push(&key_of(row, rows).to_be_bytes(), &value).unwrap();
        if row == rows / 2 {
            meanwhile();
        }
    }
    let mut expected = Vec::from_iter(0..rows);
    expected.sort_by_key(|&row| key_of(row, rows));
    let mut sorted = sorter.finish().unwrap();
    for (rank, row) in expected.into_iter().enumerate() {
        let (key, value) = sorted.next_record().unwrap().unwrap();
        if rank % (rows / 4) == 10 {
            meanwhile();
        }
        assert_eq!(key, key_of(row, rows).to_be_bytes());
        assert!(value == row.to_le_bytes().repeat(ROW_BYTES / 8));
    }
    assert!(sorted.next_record().unwrap().is_none());
}

/// Rows of an `id`, and a long `text` that is the row's key.
fn keyed_batches(rows: usize) -> impl Iterator<Item = RecordBatch> {
    (0..rows).step_by(64).map(move |first| {
        let texts = (first..first + 64).map(|row| format!("{:01$}", key_of(row, rows), ROW_BYTES));
        let texts: ArrayRef = Arc::new(StringArray::from_iter_values(texts));
        let ids = sample(first as i64..first as i64 + 64).column(0).clone();
        RecordBatch::try_from_iter([("id", ids), ("text", texts)]).unwrap()
    })
}

fn sort_batches(account: &Account, bytes: usize, meanwhile: &mut dyn FnMut()) {
    let rows = bytes / ROW_BYTES;
    let schema = keyed_batches(rows).next().unwrap().schema();
    let mut sorter = Sorter::new(account, schema, [SortKey::descending("id")]).unwrap();
    for (number, batch) in keyed_batches(rows).enumerate() {
        sorter.push(&batch).unwrap();
        if number == rows / 128 {
            meanwhile();
        }
    }
    let mut ids = Vec::new();
    for (number, batch) in sorter.finish().unwrap().enumerate() {
        ids.extend_from_slice(batch.unwrap().column(0).as_primitive::<Int64Type>().values());
        if number % 16 == 0 {
            meanwhile();
        }
    }
    assert!(ids.into_iter().eq((0..rows as i64).rev()));
}

/// The first and the last row of a group, which show the order of its merges.
type Ends = (Option<usize>, usize);

fn merge_ends(ends: &mut Ends, later: Ends) {
    *ends = (ends.0.or(later.0), later.1);
}

fn assert_each_key_has_both_rows(mut found: Vec<Ends>, rows: usize) {
    found.sort_unstable();
    assert!(found.into_iter().eq((0..rows / 2).map(|row| (Some(row), row + rows / 2))));
}

fn group_records(account: &Account, bytes: usize, meanwhile: &mut dyn FnMut()) {
    let rows = bytes / ROW_BYTES;
    let long_key = |row| key_of(row, rows).to_le_bytes().repeat(ROW_BYTES / 8);
    let mut grouper =
        RecordGrouper::builder(account, merge_ends).compress(false).records().unwrap();
    for row in 0..rows {
        grouper.push(&long_key(row), |ends| merge_ends(ends, (Some(row), row))).unwrap();
        if row == rows / 2 {
            meanwhile();
        }
    }
    let mut groups = grouper.finish().unwrap();
    let mut found = Vec::new();
    while let Some((key, ends)) = groups.next_group().unwrap() {
        if found.len() % (rows / 8) == 10 {
            meanwhile();
        }
        assert!(key == long_key(ends.1));
        found.push(ends);
    }
    assert_each_key_has_both_rows(found, rows);
}

fn group_batches(account: &Account, bytes: usize, meanwhile: &mut dyn FnMut()) {
    let rows = bytes / ROW_BYTES;
    let schema = keyed_batches(rows).next().unwrap().schema();
    let builder = Grouper::builder(account, merge_ends).compress(false);
    let mut grouper = builder.batches(schema, ["text"]).unwrap();
    for (first, batch) in (0..).step_by(64).zip(keyed_batches(rows)) {
        let update = |ends: &mut Ends, row| merge_ends(ends, (Some(first + row), first + row));
        grouper.push(&batch, update).unwrap();
        if first == rows / 2 {
            meanwhile();
        }
    }
    let mut found = Vec::new();
    for (number, groups) in grouper.finish().unwrap().enumerate() {
        found.extend(groups.unwrap().states);
        if number % 16 == 0 {
            meanwhile();
        }
    }
    assert_each_key_has_both_rows(found, rows);
}

fn shuffle(account: &Account, bytes: usize, meanwhile: &mut dyn FnMut()) {
    let mut shuffle = Shuffle::<Records>::new(account, (), 32).unwrap();
    let batch: Records = (0..32).map(|row| noise(row, ROW_BYTES)).collect();
    let batches = bytes / ROW_BYTES / 32;
    (0..batches).for_each(|_| shuffle.push(&batch, &Vec::from_iter(0..32)).unwrap());
    meanwhile();
    for partition in 0..32 {
        let mut rows = 0;
        while let Some(popped) = shuffle.pop(partition).unwrap() {
            assert!(popped.batch.iter().all(|row| Some(row) == batch.get(partition)));
            rows += popped.batch.len();
        }
        assert_eq!(rows, batches);
    }
}

/// Runs `job`, and meanwhile has `take` ask for nearly all that the buffer's minimum leaves.
fn take_all_but_the_minimum(store: &Store, job: Job, bytes: usize, take: impl Fn(usize)) {
    let query = store.account().child("query").open().unwrap();
    // A refusal states the minimum only in words, so it is read from a buffer that has few rows.
    let mut minimum = 0;
    job(&query, 128 * ROW_BYTES, &mut || minimum = query.used().max(minimum));
    job(&query, bytes, &mut || take(store.stats().limit - minimum - 400 * KIB));
    assert_nothing_held(store);
}

#[test]
fn a_needed_request_takes_all_but_the_minimum_of_an_idle_buffer() {
    for job in RECLAIMABLE_JOBS {
        // In the first everything is in memory, and the second has many runs or partitions.
        for (threads, bytes) in [(0, 8 * MIB), (1, 32 * MIB)] {
            let store = impatient(threads).build().unwrap();
            let take = |bytes| drop(store.account().chunk_builder(bytes).unwrap());
            take_all_but_the_minimum(&store, job, bytes, take);
        }
    }
}

#[test]
fn an_idle_shuffle_gives_up_its_staged_rows() {
    // Only under a small limit are they more than its minimum covers.
    let store = impatient(0).memory(4 * MIB).build().unwrap();
    let minimum = Shuffle::<Records>::new(store.account(), (), 32).map(|_it| store.stats().used);
    let rest = 4 * MIB - minimum.unwrap();
    shuffle(store.account(), 768 * KIB, &mut || {
        assert!(store.account().available() < rest - 100 * KIB);
        store.account().chunk_builder(rest - 8 * KIB).unwrap();
    });
}

#[test]
fn a_future_that_waits_for_an_idle_buffer_leaves_its_spill_to_the_stores_threads() {
    let disk = FakeDisk::default();
    let store = impatient(1).spill_file(disk.clone()).build().unwrap();
    let mut sorter = RecordSorter::new(store.account()).unwrap();
    (0..5000).for_each(|_| sorter.push(b"key", &[0; ROW_BYTES]).unwrap());
    let polling_thread = std::thread::current().id();
    disk.on_request(move |_| {
        assert_ne!(std::thread::current().id(), polling_thread);
        Ok(usize::MAX)
    });
    let mut reservation = store.account().reserve(0).unwrap();
    let grown = reservation.grow_async(12 * MIB, Duration::from_secs(60));
    block_on(grown).unwrap();
    disk.mend();
    assert!(sorter.finish().unwrap().next_record().unwrap().is_some());
}

fn sorter_of_10_mib(store: &Store) -> RecordSorter {
    let mut sorter = RecordSorter::new(store.account()).unwrap();
    (0..5000).for_each(|_| sorter.push(b"key", &[0; ROW_BYTES]).unwrap());
    sorter
}

/// A waker that uses a sorter on the spot, as the poll of the task that owns it would.
struct PushOnWake {
    sorter: Mutex<RecordSorter>,
    has_pushed: AtomicBool,
}

impl Wake for PushOnWake {
    fn wake(self: Arc<Self>) {
        self.sorter.lock().unwrap().push(b"key", b"value").unwrap();
        self.has_pushed.store(true, SeqCst);
    }
}

#[test]
fn a_waker_may_use_the_idle_buffer_whose_answer_woke_it() {
    let store = impatient(1).build().unwrap();
    let sorter = Mutex::new(sorter_of_10_mib(&store));
    let owner = Arc::new(PushOnWake { sorter, has_pushed: AtomicBool::new(false) });
    let waker = Waker::from(owner.clone());
    let mut reservation = store.account().reserve(0).unwrap();
    let mut grown = pin!(reservation.grow_async(12 * MIB, Duration::from_secs(600)));
    if grown.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
        eventually("the owner has pushed", || owner.has_pushed.load(SeqCst));
        block_on(grown).unwrap();
    }
}

#[test]
fn a_timeout_ends_a_wait_for_an_answer_that_another_thread_is_giving() {
    let disk = FakeDisk::default();
    let store = impatient(1).spill_file(disk.clone()).build().unwrap();
    let sorter = sorter_of_10_mib(&store);
    // The sorter's spill is the only one, and stalls until the sender drops.
    store.account().spill().unwrap();
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let is_stalled = Arc::new(AtomicBool::new(false));
    let stalled = is_stalled.clone();
    disk.on_request(move |_| {
        stalled.store(true, SeqCst);
        _ = released.lock().unwrap().recv();
        Ok(usize::MAX)
    });
    std::thread::scope(|scope| {
        let _release = release;
        scope.spawn(|| drop(store.account().chunk_builder(12 * MIB).unwrap()));
        eventually("the answer has reached the disk", || is_stalled.load(SeqCst));
        let timeout = Duration::from_millis(20);
        let mut reservation = store.account().reserve(0).unwrap();
        let errors = [
            reservation.grow(12 * MIB, timeout),
            block_on(reservation.grow_async(12 * MIB, timeout)),
        ];
        assert!(errors.into_iter().all(|it| it.unwrap_err().kind() == ErrorKind::OutOfMemory));
    });
    assert!(sorter.finish().unwrap().next_record().unwrap().is_some());
}

#[test]
fn a_sorter_holds_no_arena_while_it_merges_runs_early() {
    let disk = FakeDisk::default();
    let store = impatient(0).spill_file(disk.clone()).build().unwrap();
    let mut sorter = RecordSorter::new(store.account()).unwrap();
    for _ in 0..255 {
        sorter.push(b"key", b"value").unwrap();
        sorter.spill().unwrap();
    }
    store.account().spill().unwrap();
    let least_available = Arc::new(AtomicUsize::new(usize::MAX));
    let (least, account) = (least_available.clone(), store.account().clone());
    disk.on_request(move |request| {
        if matches!(request, Request::Read(_)) {
            least.fetch_min(account.available(), SeqCst);
        }
        Ok(usize::MAX)
    });
    (0..BUDGET / ROW_BYTES).for_each(|_| sorter.push(b"key", &[0; ROW_BYTES]).unwrap());
    disk.mend();
    assert!((BUDGET / 2..BUDGET).contains(&least_available.load(SeqCst)));
}

#[test]
fn buffers_that_run_within_each_others_pauses_all_finish() {
    let store = impatient(0).build().unwrap();
    let account = store.account();
    let large_row = noise(0, MIB);
    sort_records(account, 24 * MIB, &mut || {
        let mut has_sorted = false;
        group_records(account, 8 * MIB, &mut || {
            if !std::mem::replace(&mut has_sorted, true) {
                let mut sorter = RecordSorter::new(account).unwrap();
                sorter.push(b"key", &large_row).unwrap();
                assert!(sorter.finish().unwrap().next_record().unwrap().unwrap().1 == large_row);
            }
        });
    });
    assert_nothing_held(&store);
}

#[test]
fn buffers_finish_while_other_threads_keep_taking_their_memory() {
    let store = Arc::new(small(1).memory(2 * BUDGET).build().unwrap());
    run_together(RECLAIMABLE_JOBS.map(|job| {
        let store = store.clone();
        move || {
            let account = store.account();
            let mut take =
                || _ = account.reserve(0).unwrap().grow(14 * MIB, Duration::from_millis(50));
            job(&account.with_admission_timeout(Duration::from_secs(60)), 16 * MIB, &mut take);
        }
    }));
    assert_nothing_held(&store);
}

#[test]
fn a_failure_while_it_is_idle_is_the_buffers_and_not_the_requests() {
    for panics in [false, true] {
        let disk = FakeDisk::default();
        let store = impatient(0).spill_file(disk.clone()).build().unwrap();
        let mut sorter = RecordSorter::new(store.account()).unwrap();
        (0..5000).for_each(|_| sorter.push(b"key", &[0; ROW_BYTES]).unwrap());
        disk.on_request(move |_| {
            assert!(!panics, "a planned panic");
            Err(std::io::Error::other("a planned fault"))
        });
        drop(store.account().chunk_builder(12 * MIB).unwrap());
        let kind = if panics { ErrorKind::External } else { ErrorKind::Io };
        assert_eq!(sorter.push(b"", b"").unwrap_err().kind(), kind);
        assert_nothing_held(&store);
    }
}

#[test]
fn a_state_is_thread_safe_only_if_all_its_parts_say_so() {
    assert!(<(u8, Option<[PodState<u32>; 2]>)>::THREAD_SAFE.is_some());
    assert!(<(u8, Option<[Digest; 2]>)>::THREAD_SAFE.is_none());
}

/// Its state does not say that it is thread-safe.
fn group_on_one_thread(account: &Account, bytes: usize, meanwhile: &mut dyn FnMut()) {
    let mut grouper = builder::<Digest>(account).records().unwrap();
    for row in 0..bytes / 256 {
        grouper.push(&(row / 2).to_le_bytes().repeat(32), |state| state.update(row)).unwrap();
        if row % (bytes / 1024) == 16_000 {
            meanwhile();
        }
    }
}

fn join(account: &Account, bytes: usize, meanwhile: &mut dyn FnMut()) {
    let mut join = HashJoin::<Records, Vec<Hashed<Records>>>::new(account, (), (), 0).unwrap();
    let rows = (bytes / ROW_BYTES) as u64;
    let row = Records::from_iter([noise(0, ROW_BYTES)]);
    (0..rows).for_each(|hash| join.push_build(&row, &[hash]).unwrap());
    join.push_probe(&(0..rows).map(|_| "").collect(), &Vec::from_iter(0..rows)).unwrap();
    let mut probes = 0;
    while let Some(_probe) = join.next_probe(Ok).unwrap() {
        probes += 1;
        meanwhile();
    }
    assert!(probes > 1, "it should have several tables");
}

fn log_lines() -> [RecordBatch; 1] {
    let line = |row: u32| format!("{row} GET /items/{} answered by worker {}", row * 31, row % 7);
    let lines: ArrayRef = Arc::new(StringArray::from_iter_values((0..15_000).map(line)));
    [RecordBatch::try_from_iter([("line", lines)]).unwrap()]
}

#[test]
fn a_join_leaves_room_for_the_stores_first_writer() {
    let store = impatient(0).memory(24 * MIB).build().unwrap();
    let mut join =
        HashJoin::<Records, Vec<Hashed<Records>>>::new(store.account(), (), (), 0).unwrap();
    let row = Records::from_iter([noise(0, ROW_BYTES)]);
    let rows = (17 * MIB / ROW_BYTES) as u64;
    (0..rows).for_each(|hash| join.push_build(&row, &[hash]).unwrap());
    join.push_probe(&(0..rows).map(|_| "").collect(), &Vec::from_iter(0..rows)).unwrap();
    assert!(join.next_probe(Ok).unwrap().is_some());
    assert!(store.account().available() >= 9 * MIB);
    let batches = log_lines();
    let table = cache(&store, Layout::Compact, batches[0].schema(), &batches);
    assert_same_rows(table.scan().open().unwrap(), &batches);
}

#[test]
fn a_writer_and_a_scan_do_as_well_beside_any_idle_buffer_as_alone() {
    let batches = log_lines();
    let store = impatient(0).build().unwrap();
    let write_and_scan = || {
        let table = cache(&store, Layout::Compact, batches[0].schema(), &batches);
        assert_same_rows(table.scan().open().unwrap(), &batches);
        let cached_bytes = table.size().cached_bytes;
        table.free();
        cached_bytes
    };
    let alone = write_and_scan();
    for job in [sort_records, group_records, group_on_one_thread, join] {
        let mut pauses = 0;
        job(store.account(), 20 * MIB, &mut || {
            pauses += 1;
            assert!(pauses > 3 || write_and_scan() <= alone + alone / 100);
        });
    }
}
