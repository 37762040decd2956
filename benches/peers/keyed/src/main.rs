//! A keyed cache's hits against other policies, and its speed from each tier beside foyer's.

#[allow(dead_code)]
#[path = "../../../../tests/support/traces.rs"]
mod traces;

use anyhow::{Result, ensure};
use bytes::Bytes;
use forebay::{Error, KIB, KeyedCache, MIB, Store};
use foyer::{
    BlockEngineConfig, Cache, CacheBuilder, DeviceBuilder, FsDeviceBuilder, HybridCache,
    HybridCacheBuilder, HybridCachePolicy, S3FifoConfig,
};
use std::time::Instant;
use traces::Trace;

/// About how many values fit in the cache whose hits are counted.
const ROOM: usize = 1000;
const READS: usize = 100 * ROOM;
/// For the speeds.
const MEMORY_READS: usize = 1_000_000;
const MEMORY_BYTES: usize = 256 * MIB;
const DISK_BYTES: usize = 1024 * MIB;

fn main() -> Result<()> {
    compare_hits()?;
    println!(
        "\n| Entries | Tool | Insert, µs | From disk | From memory | Opening | Bytes of memory each |\n|---|---|--:|--:|--:|--:|--:|"
    );
    for (len, entries) in [(100, 100_000), (4 * KIB, 20_000), (MIB, 100)] {
        measure_ours(len, entries)?;
        measure_foyer(len, entries)?;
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
        // One shard, so that all the room is shared.
        let foyer = || CacheBuilder::<usize, (), _>::new(room).with_shards(1);
        let [s3_fifo, default] = [foyer().with_eviction_config(S3FifoConfig::default()), foyer()]
            .map(|builder| {
                let cache: Cache<usize, ()> = builder.build();
                trace.hits(|key| {
                    let is_hit = cache.get(&key).is_some();
                    if !is_hit {
                        cache.insert(key, ());
                    }
                    is_hit
                })
            });
        let [own, lru, s3_fifo, default] = [hits, trace.lru_hits(room), s3_fifo, default]
            .map(|hits| 100.0 * hits as f64 / trace.reads.len() as f64);
        println!(
            "{name}: {own:.1}% hit; LRU {lru:.1}%, S3-FIFO {s3_fifo:.1}%, foyer's default {default:.1}%"
        );
    }
    Ok(())
}

/// The mean time of a call for each key, in a random order.
fn microseconds_each(entries: usize, mut call: impl FnMut(usize) -> Result<()>) -> Result<f64> {
    let mut keys = Vec::from_iter(0..entries);
    fastrand::shuffle(&mut keys);
    let began = Instant::now();
    keys.into_iter().try_for_each(&mut call)?;
    Ok(began.elapsed().as_secs_f64() * 1e6 / entries as f64)
}

/// The same for many more calls, since hits in memory are too quick to time otherwise.
fn microseconds_in_memory(entries: usize, mut get: impl FnMut(usize) -> Result<()>) -> Result<f64> {
    microseconds_each(MEMORY_READS, |number| get(number % entries))
}

/// Fills a folder, opens it again, and reads each entry from the disk, and then from memory.
fn measure_ours(len: usize, entries: usize) -> Result<()> {
    let (store, folder) = (Store::builder().memory(MEMORY_BYTES).build()?, tempfile::tempdir()?);
    let open = || {
        store
            .keyed_cache("speed")
            .folder(folder.path())
            .disk(DISK_BYTES as u64)
            .open::<usize, Bytes>()
    };
    let (cache, value) = (open()?, Bytes::from(vec![7; len]));
    let insert = microseconds_each(entries, |key| Ok(cache.insert(&key, &value)?))?;
    drop(cache);
    let began = Instant::now();
    let cache = open()?;
    let (opening, index_bytes) = (began.elapsed(), store.stats().used / entries);
    let get = |key| {
        ensure!(cache.get(&key)?.is_some_and(|found| found.len() == len), "{key} is missing");
        Ok(())
    };
    let (disk, memory) = (microseconds_each(entries, get)?, microseconds_in_memory(entries, get)?);
    ensure!(cache.summary().memory_hits == MEMORY_READS as u64, "they do not fit in memory");
    println!(
        "| {entries} of {len} bytes | Forebay | {insert:.2} | {disk:.2} | {memory:.3} | {opening:.0?} | {index_bytes} |"
    );
    Ok(())
}

/// The same, with foyer's default policy and engine. Both tools read through the page cache.
fn measure_foyer(len: usize, entries: usize) -> Result<()> {
    let (runtime, folder) = (tokio::runtime::Runtime::new()?, tempfile::tempdir()?);
    let open = || -> Result<HybridCache<usize, Vec<u8>>> {
        let files = FsDeviceBuilder::new(folder.path()).with_capacity(DISK_BYTES).build()?;
        let builder = HybridCacheBuilder::new()
            .with_policy(HybridCachePolicy::WriteOnInsertion)
            .memory(MEMORY_BYTES)
            .with_weighter(|_: &usize, value: &Vec<u8>| value.len())
            .storage()
            .with_engine_config(BlockEngineConfig::new(files));
        Ok(runtime.block_on(builder.build())?)
    };
    let (cache, value) = (open()?, vec![7; len]);
    // It discards what it cannot write in time, so the writer must wait for it. An entry takes at least a page.
    let (burst, mut written) = (4 * MIB / len.max(4 * KIB), 0);
    let insert = microseconds_each(entries, |key| {
        cache.insert(key, value.clone());
        written += 1;
        if written % burst == 0 || written == entries {
            runtime.block_on(cache.storage().wait());
        }
        Ok(())
    })?;
    runtime.block_on(cache.close())?;
    drop(cache);
    let began = Instant::now();
    let cache = open()?;
    let opening = began.elapsed();
    let disk = microseconds_each(entries, |key| {
        let found = runtime.block_on(async { cache.get(&key).await })?;
        ensure!(found.is_some_and(|found| found.len() == len), "{key} is missing");
        Ok(())
    })?;
    let memory = microseconds_in_memory(entries, |key| {
        ensure!(
            cache.memory().get(&key).is_some_and(|found| found.len() == len),
            "{key} is not in memory"
        );
        Ok(())
    })?;
    println!(
        "| {entries} of {len} bytes | foyer | {insert:.2} | {disk:.2} | {memory:.3} | {opening:.0?} | |"
    );
    Ok(runtime.block_on(cache.close())?)
}
