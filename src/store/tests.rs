//! The process limit, on a made-up process whose size the tests set.
//!
//! The stores have no threads and the clock is simulated, unless a test says otherwise. So every
//! reading is taken at a known point. `tests/heap/process_limit.rs` has the real process.

use crate::memory::{Gauge, Reading};
use crate::pool::Pool;
use crate::{Chunk, ErrorKind, KIB, Kind, MIB, Store, StoreBuilder, machine};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

const LIMIT: usize = 40 * MIB;
/// The limit less its margin.
const BUDGET: usize = 36 * MIB;
const CHUNK: usize = 128 * KIB;

/// A process or a container: some stores, and a host program's own memory.
#[derive(Default)]
struct Process {
    limit: usize,
    is_shared: bool,
    /// Whether it stands for a container that is watched by default, and not for a stated limit.
    is_default: bool,
    host_bytes: AtomicUsize,
    pools: Mutex<Vec<Weak<Pool>>>,
    readings: AtomicUsize,
    is_unreadable: AtomicBool,
}

impl Gauge for Arc<Process> {
    fn read(&self) -> Option<Reading> {
        self.readings.fetch_add(1, Relaxed);
        let Process { limit, is_shared, .. } = **self;
        let reading = Reading { limit, used: self.size(), is_shared };
        (!self.is_unreadable.load(Relaxed)).then_some(reading)
    }

    fn host_bytes(&self, _bytes_in_stores: usize) -> Option<usize> {
        self.is_default.then(|| self.host_bytes.load(Relaxed))
    }
}

impl Process {
    fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, ..Self::default() })
    }

    fn store(self: &Arc<Self>, budget: usize) -> Store {
        self.store_from(Store::builder().memory(budget).threads(0), None)
    }

    fn store_from(self: &Arc<Self>, settings: StoreBuilder, floor: Option<usize>) -> Store {
        let store = settings.build().unwrap();
        self.pools.lock().unwrap().push(Arc::downgrade(&store.pool));
        store.pool.watch(vec![Box::new(self.clone())], floor).unwrap();
        store
    }

    fn size(&self) -> usize {
        let size_of = |pool: Arc<Pool>| {
            let state = pool.lock();
            state.ledger.store_amount().used + state.idle_bytes()
        };
        let pools = self.pools.lock().unwrap();
        let stores: usize = pools.iter().filter_map(Weak::upgrade).map(size_of).sum();
        self.host_bytes.load(Relaxed) + stores
    }

    fn set_host(&self, bytes: usize) {
        self.host_bytes.store(bytes, Relaxed);
    }
}

fn with_still_clock(test: impl FnOnce()) {
    machine::boot(crate::os::page_size(), test);
}

fn chunk(store: &Store, n: usize) -> Chunk {
    store.account().chunk_from(&vec![n as u8; CHUNK]).unwrap()
}

fn fill(store: &Store, bytes: usize) -> Vec<Chunk> {
    (0..bytes / CHUNK).map(|n| chunk(store, n)).collect()
}

fn read_all(chunks: &[Chunk]) {
    for (n, chunk) in chunks.iter().enumerate() {
        assert!(*chunk.pin().unwrap() == vec![n as u8; CHUNK]);
    }
}

#[test]
fn the_cache_makes_way_for_the_host_and_takes_the_room_back() {
    with_still_clock(|| {
        let process = Process::new(LIMIT);
        let store = process.store(BUDGET);
        let chunks = fill(&store, 48 * MIB);
        for host in (0..=27).map(|mib| mib * MIB) {
            process.set_host(host);
            assert!(process.size() <= LIMIT, "the margin covers what grows between readings");
            store.enforce_process_limit();
            assert!((BUDGET - MIB..=BUDGET).contains(&process.size()), "no more is evicted");
            let stats = store.stats();
            assert_eq!((stats.outside, stats.withheld, stats.limit), (host, host, BUDGET));
        }

        process.set_host(0);
        store.enforce_process_limit();
        read_all(&chunks);
        assert!(store.stats().used > BUDGET - MIB && store.stats().withheld == 0);
    });
}

#[test]
fn stores_that_fill_at_once_stay_within_their_container_though_no_time_passes() {
    for count in [2, 5] {
        with_still_clock(|| {
            let container = Process::new(LIMIT);
            let stores = Vec::from_iter((0..count).map(|_| container.store(LIMIT / 10 * 6)));
            let mut chunks = Vec::from_iter((0..count).map(|_| Vec::new()));
            for n in 0..28 * MIB / CHUNK {
                for (store, chunks) in stores.iter().zip(&mut chunks) {
                    chunks.push(chunk(store, n));
                    assert!(container.size() <= LIMIT, "{count} stores");
                }
            }
            assert!(container.size() > BUDGET - count * MIB, "the room is used");
            chunks.iter().for_each(|chunks| read_all(chunks));
        });
    }
}

#[test]
fn a_store_that_comes_second_gets_what_the_first_has_left() {
    with_still_clock(|| {
        let container = Process::new(LIMIT);
        let stores = [container.store(24 * MIB), container.store(24 * MIB)];
        let _chunks = stores.each_ref().map(|store| fill(store, 28 * MIB));
        assert_eq!(stores.each_ref().map(|it| it.stats().used.div_ceil(MIB)), [24, 12]);
    });
}

#[test]
fn a_store_with_no_threads_looks_only_when_it_is_asked_for_memory() {
    with_still_clock(|| {
        let process = Process::new(LIMIT);
        let store = process.store(BUDGET);
        let _chunks = fill(&store, BUDGET);
        process.set_host(20 * MIB);
        machine::pass(Duration::from_secs(1));
        assert!(process.size() > LIMIT && store.stats().withheld == 0);

        let _one_more = chunk(&store, 0);
        assert!(process.size() <= BUDGET);

        // Nor is a request refused because of a reading that is out of date.
        process.set_host(0);
        store.account().reserve(30 * MIB).unwrap();
    });
}

#[test]
fn under_a_host_that_is_already_over_the_limit_a_store_works_within_its_floor() {
    for (stated_floor, floor) in [(None, BUDGET / 5), (Some(6 * MIB), 6 * MIB)] {
        with_still_clock(|| {
            let process = Process::new(LIMIT);
            process.set_host(2 * LIMIT);
            let store =
                process.store_from(Store::builder().memory(BUDGET).threads(0), stated_floor);
            read_all(&fill(&store, 12 * MIB));
            assert_eq!(store.account().limit(), floor);
            assert!(store.stats().peak <= floor);

            let error = store.account().reserve(8 * MIB).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
            assert!(error.to_string().contains("of the budget is withheld"), "{error}");
            assert_eq!(store.account().reserve(LIMIT).unwrap_err().kind(), ErrorKind::TooLarge);
            store.account().clone().close().unwrap();
        });
    }
}

#[test]
fn a_full_machine_leaves_a_store_a_quarter_of_its_budget() {
    let machine = Arc::new(Process { limit: 10 << 30, is_shared: true, ..Default::default() });
    machine.set_host(10 << 30);
    assert_eq!(machine.store(6 << 30).account().limit(), 1536 * MIB);
}

#[test]
fn a_guarantee_holds_however_large_the_host_grows() {
    with_still_clock(|| {
        let process = Process::new(LIMIT);
        let store = process.store(BUDGET);
        let query = store.account().child("query").minimum(12 * MIB).open().unwrap();
        let _rival = store.account().reserve(8 * MIB).unwrap();
        let _cache = fill(&store, 24 * MIB);
        process.set_host(LIMIT);
        store.enforce_process_limit();
        assert!(store.account().reserve(MIB).is_err());
        query.reserve(12 * MIB).unwrap();
    });
}

#[test]
fn revocable_holders_are_asked_for_all_that_is_too_much_and_have_room_to_spill() {
    with_still_clock(|| {
        let process = Process::new(LIMIT);
        let store = process.store(BUDGET);
        let mut holders = [8, 9, 10].map(|mib| {
            let mut holder = store.account().reservation(Kind::Revocable, "rows");
            holder.try_grow(mib * MIB).unwrap();
            holder
        });
        process.set_host(24 * MIB);
        store.enforce_process_limit();
        assert_eq!(holders.each_ref().map(|it| it.is_revoked()), [false, true, true]);

        let _spilled = fill(&store, 19 * MIB);
        holders[1..].iter_mut().for_each(|holder| holder.set_bytes(0).unwrap());
        store.enforce_process_limit();
        assert!(process.size() <= BUDGET);
    });
}

#[test]
fn an_open_sorter_finishes_when_the_store_falls_to_its_floor() {
    const RECORDS: u32 = 30_000;
    with_still_clock(|| {
        let process = Process::new(LIMIT);
        let store = process.store(BUDGET);
        let mut sorter = crate::buffer::RecordSorter::new(store.account()).unwrap();
        for n in (0..RECORDS).rev() {
            if n == RECORDS / 3 {
                process.set_host(LIMIT);
            }
            if n % 500 == 0 {
                store.enforce_process_limit();
            }
            sorter.push(&n.to_be_bytes(), &[0; 1000]).unwrap();
        }
        assert_eq!(store.account().limit(), BUDGET / 5);
        let mut sorted = sorter.finish().unwrap();
        for n in 0..RECORDS {
            assert_eq!(sorted.next_record().unwrap().unwrap().0, n.to_be_bytes());
        }
    });
}

#[test]
#[cfg(feature = "arrow")]
fn an_open_writer_finishes_and_its_table_is_read_when_the_store_falls_to_its_floor() {
    use crate::arrow::array::{ArrayRef, BinaryArray, RecordBatch};

    let mut rng = fastrand::Rng::with_seed(0);
    let values = (0..256).map(|_| Vec::from_iter((0..KIB).map(|_| rng.u8(..))));
    let values: ArrayRef = Arc::new(BinaryArray::from_iter_values(values));
    let batch = RecordBatch::try_from_iter([("value", values)]).unwrap();
    // A segment is nine batches, so the writer has little staged, half a segment, or nearly all.
    for batches_before in [10, 13, 17] {
        with_still_clock(|| {
            let process = Process::new(LIMIT);
            let store = process.store(BUDGET);
            let settings = store.unnamed_dataset().layout(crate::Layout::Plain);
            let table = settings.table(batch.schema()).unwrap();
            let mut writer = table.writer(0).unwrap();
            (0..batches_before).for_each(|_| writer.write(&batch).unwrap());
            process.set_host(LIMIT);
            store.enforce_process_limit();
            (batches_before..30).for_each(|_| writer.write(&batch).unwrap());
            writer.finish().unwrap();

            store.enforce_process_limit();
            assert_eq!(store.account().limit(), BUDGET / 5);
            let rows: usize = table.scan().open().unwrap().map(|it| it.unwrap().num_rows()).sum();
            assert_eq!(rows, 30 * batch.num_rows());
        });
    }
}

#[test]
fn reservations_cannot_push_the_limit_up() {
    with_still_clock(|| {
        let process = Process::new(LIMIT);
        process.set_host(26 * MIB);
        let store = process.store(BUDGET);
        let mut holder = store.account().reservation(Kind::User, "");
        while holder.try_grow(64 * KIB).is_ok() {
            store.enforce_process_limit();
        }
        assert_eq!(store.stats().used, 10 * MIB);
    });
}

#[test]
fn a_new_budget_is_held_to_the_same_limit() {
    with_still_clock(|| {
        let process = Process::new(LIMIT);
        process.set_host(16 * MIB);
        let store = process.store(BUDGET);
        for (budget, limit) in [(8 * MIB, 8 * MIB), (usize::MAX, 20 * MIB)] {
            store.account().set_limit(budget);
            assert_eq!((store.stats().limit, store.account().limit()), (budget, limit));
        }
    });
}

#[test]
fn the_last_reading_stands_while_the_system_gives_none() {
    with_still_clock(|| {
        let process = Process::new(LIMIT);
        process.set_host(26 * MIB);
        let store = process.store(BUDGET);
        process.is_unreadable.store(true, Relaxed);
        read_all(&fill(&store, 16 * MIB));
        assert!(store.stats().peak <= 10 * MIB);
    });
}

#[test]
fn a_limit_that_gives_no_reading_is_not_lifted_by_a_looser_one_that_does() {
    with_still_clock(|| {
        let [tight, loose] = [LIMIT, 4 * LIMIT].map(Process::new);
        tight.set_host(26 * MIB);
        let store = Store::builder().memory(BUDGET).threads(0).build().unwrap();
        store.pool.watch(vec![Box::new(tight.clone()), Box::new(loose)], None).unwrap();
        tight.is_unreadable.store(true, Relaxed);
        store.enforce_process_limit();
        assert_eq!(store.account().limit(), 10 * MIB);
    });
}

#[test]
fn memory_that_is_reserved_after_it_is_touched_counts_once_unless_the_limit_is_stated() {
    // The host's memory, what it then reserves, and whether that is granted.
    let cases = [
        (true, 22, 22, true),
        (true, 16, 22, false),
        (true, 38, 22, false),
        (false, 22, 22, false),
    ];
    for (is_default, host_mib, reserved_mib, is_granted) in cases {
        with_still_clock(|| {
            let process = Arc::new(Process { limit: LIMIT, is_default, ..Process::default() });
            let store = process.store(24 * MIB);
            let _cache = fill(&store, 24 * MIB);
            process.set_host(host_mib * MIB);
            store.enforce_process_limit();
            let limit_before = store.account().limit();
            assert!(limit_before < reserved_mib * MIB);

            let reservation = store.account().reserve(reserved_mib * MIB);
            assert_eq!(reservation.is_ok(), is_granted, "a host of {host_mib} MiB");
            assert!(is_granted || store.account().limit() == limit_before);
        });
    }
}

#[test]
fn with_ample_room_readings_are_rare() {
    with_still_clock(|| {
        let process = Process::new(16 << 30);
        let store = process.store(8 << 30);
        for n in 0..3000 {
            drop(chunk(&store, n));
            machine::pass(Duration::from_millis(1));
        }
        assert_eq!(process.readings.load(Relaxed), 3, "one a second");

        let _held = Vec::from_iter((0..1024).map(|_| store.account().reserve(MIB).unwrap()));
        assert!(process.readings.load(Relaxed) <= 3 + 17, "and one for each 64 MiB of growth");
    });
}

/// With the real clock and the watcher's thread.
#[test]
fn the_watcher_shrinks_an_idle_store_wakes_a_waiter_and_ends_with_the_store() {
    let eventually = |condition: &dyn Fn() -> bool| {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !condition() {
            assert!(Instant::now() < deadline);
            std::thread::sleep(Duration::from_millis(2));
        }
    };
    let process = Process::new(LIMIT);
    let store = process.store_from(Store::builder().memory(BUDGET), None);
    let chunks = fill(&store, BUDGET);
    process.set_host(26 * MIB);
    eventually(&|| process.size() <= BUDGET);

    let mut holder = store.account().reservation(Kind::User, "");
    let mut grow = Box::pin(holder.grow_async(20 * MIB, Duration::from_secs(60)));
    assert!(futures_lite::future::block_on(futures_lite::future::poll_once(&mut grow)).is_none());
    process.set_host(0);
    futures_lite::future::block_on(grow).unwrap();

    drop((holder, chunks, store));
    eventually(&|| Arc::strong_count(&process) == 1);
}

#[test]
fn only_a_store_with_a_process_limit_or_no_budget_watches() {
    let stats = |settings: StoreBuilder| settings.threads(0).build().unwrap().stats();
    let stated = stats(Store::builder().memory(8 * MIB));
    assert_eq!((stated.process_limit, stated.outside, stated.withheld), (None, 0, 0));

    let default = stats(Store::builder());
    assert!(default.process_limit.unwrap() > default.limit && default.outside > 0);
    assert_eq!(stats(Store::builder().process_limit(LIMIT)).limit, BUDGET);
    let both = stats(Store::builder().memory(8 * MIB).process_limit(LIMIT));
    assert_eq!((both.limit, both.process_limit), (8 * MIB, Some(LIMIT)));

    for settings in [Store::builder().process_limit(7 * MIB), Store::builder().memory_floor(MIB)] {
        assert_eq!(settings.build().unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[test]
#[cfg(feature = "report")]
fn the_report_shows_outside_memory_only_for_a_store_that_watches() {
    let page = |store: Store| crate::report::Recorder::start(&store).unwrap().finish("Query");
    let process = Process::new(LIMIT);
    process.set_host(26 * MIB);
    let watching = page(process.store(BUDGET));
    assert!(watching.contains("outside the store took up to <b>26.0 MiB</b>"), "{watching}");
    assert!(watching.contains("<polygon class=\"process0\""));
    let plain = page(Store::builder().memory(BUDGET).build().unwrap());
    assert!(!plain.contains("utside the store"));
}
