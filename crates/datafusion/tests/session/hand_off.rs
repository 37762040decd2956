//! A wait for the disk in one of DataFusion's synchronous calls holds up no other task.

use datafusion::execution::TempFileFactory;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool};
use forebay::{KIB, MIB, SpillFile, Store, TempSpillFile};
use forebay_datafusion::{ForebayPool, ForebaySpill};
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use tokio::runtime::Handle;

/// Long enough that only a blocked runtime takes it.
const HANG: Duration = Duration::from_secs(60);

/// A file that is written only after a task has run on this runtime.
struct NeedsRuntime(TempSpillFile, Handle);

impl SpillFile for NeedsRuntime {
    fn write_at(&self, buffers: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let (send, has_run) = mpsc::channel();
        self.1.spawn(async move { send.send(()) });
        has_run.recv_timeout(HANG).map_err(io::Error::other)?;
        self.0.write_at(buffers, offset)
    }

    fn read_at(&self, buffers: &mut [IoSliceMut<'_>], offset: u64) -> io::Result<usize> {
        self.0.read_at(buffers, offset)
    }

    fn discard(&self, offset: u64, len: u64) -> io::Result<()> {
        self.0.discard(offset, len)
    }
}

/// Calls `work` on the runtime's only worker, with a store whose memory is full of chunks that have never been written.
async fn with_full_store(work: fn(&Store)) {
    let file =
        NeedsRuntime(TempSpillFile::new_in(std::env::temp_dir()).unwrap(), Handle::current());
    let store = Store::builder().memory(16 * MIB).threads(0).spill_file(file).build().unwrap();
    let _chunks =
        Vec::from_iter((0..60).map(|_| store.account().chunk_from(&[7; 256 * KIB]).unwrap()));
    let written_before = store.stats().disk_bytes;
    let own_store = store.clone();
    tokio::spawn(async move { work(&own_store) }).await.unwrap();
    assert!(store.stats().disk_bytes > written_before);
    assert!(store.stats().peak <= 16 * MIB);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn other_tasks_run_while_the_pool_evicts() {
    with_full_store(|store| {
        let pool: Arc<dyn MemoryPool> = Arc::new(ForebayPool::new(store.account()));
        let held = MemoryConsumer::new("Join").register(&pool);
        held.try_grow(4 * MIB).unwrap();
        held.grow(8 * MIB);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn other_tasks_run_while_a_spill_file_evicts() {
    with_full_store(|store| {
        let file = ForebaySpill::new(store.account()).create_temp_file("a sort").unwrap();
        file.open_writer().unwrap().write_all(&vec![1; 4 * MIB]).unwrap();
    })
    .await;
}
