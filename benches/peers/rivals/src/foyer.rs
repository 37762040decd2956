//! foyer: its policies in memory, and its hybrid cache as a place to spill to.

use anyhow::{Context, Result};
use foyer::{
    BlockEngineConfig, Cache, CacheBuilder, DeviceBuilder, EvictionConfig, FileDeviceBuilder,
    HybridCache, HybridCacheBuilder, HybridCachePolicy, LfuConfig, LruConfig, PsyncIoEngineConfig,
    S3FifoConfig, SieveConfig,
};
use std::collections::VecDeque;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

/// foyer does not read ahead, so this many reads are kept under way.
const READS_IN_FLIGHT: usize = 16;

/// A cache in memory of a number of keys.
pub struct Policy(Cache<usize, ()>);

impl Policy {
    /// Each policy with its default settings, and one shard, so that all the room is shared.
    pub fn all(room: usize) -> [(&'static str, Self); 4] {
        let new = |config: EvictionConfig| {
            Self(CacheBuilder::new(room).with_shards(1).with_eviction_config(config).build())
        };
        [
            ("foyer LRU", new(LruConfig::default().into())),
            ("foyer S3-FIFO", new(S3FifoConfig::default().into())),
            ("foyer SIEVE", new(SieveConfig.into())),
            ("foyer w-TinyLFU", new(LfuConfig::default().into())),
        ]
    }

    /// Whether the key was there. If not, it is inserted.
    pub fn access(&self, key: usize) -> bool {
        let hit = self.0.get(&key).is_some();
        if !hit {
            self.0.insert(key, ());
        }
        hit
    }
}

/// A hybrid cache on one temporary file, with direct I/O.
pub struct Hybrid {
    cache: HybridCache<usize, Vec<u8>>,
    memory: usize,
    runtime: Runtime,
    _folder: TempDir,
}

impl Hybrid {
    /// Its write buffers take twice `memory` again.
    pub fn new(memory: usize, disk: usize) -> Result<Self> {
        let (folder, runtime) = (tempfile::tempdir()?, Builder::new_multi_thread().build()?);
        let file = FileDeviceBuilder::new(folder.path().join("spill")).with_capacity(disk);
        #[cfg(target_os = "linux")]
        let file = file.with_direct(true);
        let engine = BlockEngineConfig::new(file.build()?)
            .with_flushers(2)
            .with_buffer_pool_size(2 * memory)
            .with_submit_queue_size_threshold(memory);
        let builder = HybridCacheBuilder::new()
            .with_policy(HybridCachePolicy::WriteOnInsertion)
            .with_flush_on_close(false)
            .memory(memory)
            .with_weighter(|_: &usize, value: &Vec<u8>| value.len())
            .storage()
            .with_io_engine_config(PsyncIoEngineConfig::new())
            .with_engine_config(engine);
        Ok(Self { cache: runtime.block_on(builder.build())?, memory, runtime, _folder: folder })
    }

    /// Writes `count` copies of the block. Ends with all on disk, and none in memory.
    pub fn write(&self, block: &[u8], count: usize) {
        // foyer discards what it cannot write in time, so the writer must wait for it.
        let burst = self.memory / 2 / block.len();
        for key in 0..count {
            self.cache.insert(key, block.to_vec());
            if (key + 1) % burst == 0 || key + 1 == count {
                self.runtime.block_on(self.cache.storage().wait());
            }
        }
        self.cache.memory().clear();
    }

    /// Reads the blocks in order. Fails if one was discarded.
    pub fn read(&self, count: usize, each: &mut dyn FnMut(&[u8])) -> Result<()> {
        self.runtime.block_on(async {
            let mut reads = (0..count).map(|key| self.cache.get(&key));
            let mut under_way: VecDeque<_> = reads.by_ref().take(READS_IN_FLIGHT).collect();
            while let Some(read) = under_way.pop_front() {
                each(read.await?.context("foyer discarded a block")?.value());
                under_way.extend(reads.next());
            }
            Ok(())
        })
    }

    /// Stops its background tasks.
    pub fn close(self) -> Result<()> {
        Ok(self.runtime.block_on(self.cache.close())?)
    }
}
