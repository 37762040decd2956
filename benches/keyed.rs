//! A keyed cache's hits against LRU and S3-FIFO, its speed from each tier, and the time to open its folder.

#[allow(dead_code)]
#[path = "../tests/support/traces.rs"]
mod traces;

use anyhow::{Result, ensure};
use bytes::Bytes;
use forebay::{Error, KIB, KeyedCache, MIB, Store};
use std::collections::{HashMap, VecDeque};
use std::time::Instant;
use traces::Trace;

/// About how many values fit in the cache whose hits are counted.
const ROOM: usize = 1000;
const READS: usize = 100 * ROOM;

fn main() -> Result<()> {
    compare_hits()?;
    for (len, entries) in [(100, 100_000), (4 * KIB, 20_000), (MIB, 100)] {
        measure_speed(len, entries)?;
    }
    Ok(())
}

/// Every fifth read is of a new key. The others go back from the newest by Zipf's law, as in YCSB's workload D.
fn newest_first() -> Trace {
    let (mut rng, mut newest) = (fastrand::Rng::with_seed(1), 10 * ROOM);
    let read = |step| {
        newest += usize::from(step % 5 == 0);
        let age = ((10 * ROOM) as f64).powf(rng.f64()) as usize - 1;
        if step % 5 == 0 { newest } else { newest - age }
    };
    let reads = Vec::from_iter((0..READS).map(read));
    Trace { chunks: newest + 1, reads }
}

/// Zipf's law, with a scan of twice the room in new keys after every ten times the room in reads.
fn mixed() -> Trace {
    let Trace { mut chunks, reads: popular } = Trace::zipf(10 * ROOM, 1, READS, 2);
    let mut reads = Vec::new();
    for phase in popular.chunks(10 * ROOM) {
        reads.extend(phase.iter().copied().chain(chunks..chunks + 2 * ROOM));
        chunks += 2 * ROOM;
    }
    Trace { chunks, reads }
}

fn compare_hits() -> Result<()> {
    let traces = [
        ("loop of twice the room", Trace::looping(2 * ROOM, READS)),
        ("Zipf", Trace::zipf(10 * ROOM, 1, READS, 1)),
        ("Zipf, shifting", Trace::zipf(10 * ROOM, 5, READS / 5, 1)),
        ("newest first", newest_first()),
        ("Zipf with scans", mixed()),
    ];
    for (name, trace) in traces {
        let store = Store::builder().memory(ROOM * 5 * KIB).no_spill().build()?;
        let cache: KeyedCache<usize> = store.keyed_cache("hits").open()?;
        let hits = trace.hits(|key| {
            let mut is_hit = true;
            let load = || {
                is_hit = false;
                Ok::<_, Error>(Bytes::from_static(&[7; 4 * KIB]))
            };
            cache.get_or_load(&key, load).is_ok() && is_hit
        });
        let room = cache.summary().entries_in_memory as usize;
        let mut rival = S3Fifo { room, ..S3Fifo::default() };
        let [own, lru, s3_fifo] = [hits, trace.lru_hits(room), trace.hits(|key| rival.access(key))]
            .map(|hits| 100.0 * hits as f64 / trace.reads.len() as f64);
        println!("{name}: {own:.1}% hit; LRU {lru:.1}%, S3-FIFO {s3_fifo:.1}%");
    }
    Ok(())
}

/// The policy of Yang and others (SOSP 2023), with a tenth of the room for its small queue.
#[derive(Default)]
struct S3Fifo {
    room: usize,
    /// For each key that it holds.
    reuses: HashMap<usize, u8>,
    small: VecDeque<usize>,
    main: VecDeque<usize>,
    /// For each key that has left the small queue unused, how many had left before it.
    ghosts: HashMap<usize, usize>,
    ghost_count: usize,
}

impl S3Fifo {
    fn access(&mut self, key: usize) -> bool {
        if let Some(reuses) = self.reuses.get_mut(&key) {
            *reuses = (*reuses + 1).min(3);
            return true;
        }
        while self.reuses.len() >= self.room {
            self.advance();
        }
        let is_ghost = self.ghosts.remove(&key).is_some_and(|it| self.ghost_count - it < self.room);
        if is_ghost { &mut self.main } else { &mut self.small }.push_back(key);
        self.reuses.insert(key, 0);
        false
    }

    /// Evicts the oldest key of one queue, or moves it to the back of the main one.
    fn advance(&mut self) {
        let is_small = self.small.len() >= self.room / 10;
        let queue = if is_small { &mut self.small } else { &mut self.main };
        let key = queue.pop_front().expect("the cache is full");
        if let Some(left) = self.reuses.remove(&key).and_then(|reuses| reuses.checked_sub(1)) {
            self.reuses.insert(key, if is_small { 0 } else { left });
            self.main.push_back(key);
        } else if is_small {
            self.ghosts.insert(key, self.ghost_count);
            self.ghost_count += 1;
        }
    }
}

fn measure_speed(len: usize, entries: usize) -> Result<()> {
    let (store, folder) = (Store::builder().memory(256 * MIB).build()?, tempfile::tempdir()?);
    let open = || store.keyed_cache("speed").folder(folder.path()).open::<usize, Bytes>();
    let mut keys = Vec::from_iter(0..entries);
    let mut microseconds_each = |call: &dyn Fn(&usize) -> Result<()>| {
        fastrand::shuffle(&mut keys);
        let began = Instant::now();
        keys.iter().try_for_each(call)?;
        anyhow::Ok(began.elapsed().as_secs_f64() * 1e6 / entries as f64)
    };

    let (cache, value) = (open()?, Bytes::from(vec![7; len]));
    let insert = microseconds_each(&|key| Ok(cache.insert(key, &value)?))?;
    drop(cache);
    let began = Instant::now();
    let cache = open()?;
    let (opening, index_bytes) = (began.elapsed(), store.stats().used / entries);
    let get = |key: &usize| {
        ensure!(cache.get(key)?.is_some_and(|found| found.len() == len), "{key} is missing");
        Ok(())
    };
    let (disk, memory) = (microseconds_each(&get)?, microseconds_each(&get)?);
    ensure!(cache.summary().memory_hits == entries as u64, "they do not fit in memory");
    println!(
        "{entries} entries of {len} bytes: insert {insert:.2} µs, from the disk {disk:.2} µs, from memory \
         {memory:.2} µs; opened in {opening:.0?}, with {index_bytes} bytes of memory each"
    );
    Ok(())
}
