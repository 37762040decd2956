//! Hit rates of the real store, beside other policies that have the same room.

use crate::traces::Trace;
use anyhow::Result;
use forebay::{SpillFile, Store};
use rivals::foyer::Policy;
use serde_json::{Value, json};
use std::io::{self, Cursor, IoSlice, IoSliceMut, Read, Write};
use std::sync::Mutex;

const ROOM: usize = 1_000;
const READS: usize = 1_000_000;
const PHASE: usize = 100_000;
const SEED: u64 = 0;

#[derive(Default)]
struct MemoryFile(Mutex<Cursor<Vec<u8>>>);

impl SpillFile for MemoryFile {
    fn write_at(&self, buffers: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let mut file = self.0.lock().unwrap();
        file.set_position(offset);
        file.write_vectored(buffers)
    }

    fn read_at(&self, buffers: &mut [IoSliceMut<'_>], offset: u64) -> io::Result<usize> {
        let mut file = self.0.lock().unwrap();
        file.set_position(offset);
        file.read_vectored(buffers)
    }

    fn discard(&self, _offset: u64, _len: u64) -> io::Result<()> {
        Ok(())
    }
}

pub fn measure() -> Result<Value> {
    let traces = [
        ("loop", Trace::looping(2 * ROOM, READS)),
        ("skewed", Trace::zipf(10 * ROOM, 1, READS, SEED)),
        ("shifting", Trace::zipf(10 * ROOM, READS / PHASE, PHASE, SEED)),
    ];
    traces.iter().map(|(name, trace)| compare(name, trace)).collect()
}

fn compare(name: &str, trace: &Trace) -> Result<Value> {
    // With no threads, a replay gives the same hits every time.
    let builder = Store::builder().memory(trace.budget_for(ROOM)).threads(0);
    let ours = trace.replay(&builder.spill_file(MemoryFile::default()).build()?);
    let mut hits = vec![("Forebay", ours.hits), ("LRU", trace.lru_hits(ours.room))];
    for (name, policy) in Policy::all(ours.room) {
        hits.push((name, trace.hits(|chunk| policy.access(chunk))));
    }
    Ok(json!({
        "trace": name,
        "chunks": trace.chunks,
        "room": ours.room,
        "reads": trace.reads.len(),
        "optimum": trace.optimal_hits(ours.room),
        "hits": hits,
    }))
}
