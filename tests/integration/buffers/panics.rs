//! A spill file panics once, and the caller catches that and goes on with the buffer.

use crate::support::disk::FakeDisk;
use crate::support::{assert_nothing_held, noise, small};
use forebay::buffer::{HashJoin, RecordGrouper, RecordSorter, Records, Shuffle, queue};
use forebay::{Account, ErrorKind, KIB, Result, SpillFile};
use std::io::{self, IoSlice, IoSliceMut};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Rows of this size and number are twice the store's memory.
const ROW_BYTES: usize = 16 * KIB;
const ROWS: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Write,
    Read,
    Discard,
}

/// Panics in the `nth` call of one kind, counted from 0.
struct PanickingDisk {
    disk: FakeDisk,
    kind: Call,
    nth: usize,
    calls: Arc<AtomicUsize>,
}

impl PanickingDisk {
    fn count(&self, call: Call) {
        if call == self.kind && self.calls.fetch_add(1, Relaxed) == self.nth {
            // Unlike `panic!`, this prints nothing.
            resume_unwind(Box::new("a planned fault"));
        }
    }
}

impl SpillFile for PanickingDisk {
    fn write_at(&self, buffers: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        self.count(Call::Write);
        self.disk.write_at(buffers, offset)
    }

    fn read_at(&self, buffers: &mut [IoSliceMut<'_>], offset: u64) -> io::Result<usize> {
        self.count(Call::Read);
        self.disk.read_at(buffers, offset)
    }

    fn discard(&self, offset: u64, len: u64) -> io::Result<()> {
        self.count(Call::Discard);
        self.disk.discard(offset, len)
    }
}

/// A caller that catches panics, and checks that every call after one fails.
#[derive(Default)]
struct Caller {
    has_caught: bool,
}

impl Caller {
    /// Makes a call, and gives `None` if it panics or has to fail.
    #[track_caller]
    fn call<T>(&mut self, call: impl FnOnce() -> Result<T>) -> Option<T> {
        let Ok(outcome) = catch_unwind(AssertUnwindSafe(call)) else {
            self.has_caught = true;
            return None;
        };
        if !self.has_caught {
            return Some(outcome.unwrap());
        }
        let error = outcome.err().expect("the buffer went on after a panic");
        assert!(error.kind() == ErrorKind::External && error.to_string().contains("panic"));
        None
    }

    /// Reads to the end. After a panic it reads once more, which must fail.
    #[track_caller]
    fn drain(&mut self, mut read: impl FnMut() -> Result<bool>) {
        while let Some(has_more) = self.call(&mut read) {
            if !has_more {
                return;
            }
        }
        self.call(read);
    }
}

/// Runs `story` without a fault to count the disk's calls, and then with a panic in the first, the
/// middle and the last call of each kind.
fn with_each_panic(story: impl Fn(&Account, &mut Caller)) {
    let run = |kind, nth| {
        let calls = Arc::new(AtomicUsize::new(0));
        let disk = PanickingDisk { disk: FakeDisk::default(), kind, nth, calls: calls.clone() };
        let store = small(0).spill_file(disk).build().unwrap();
        let mut caller = Caller::default();
        story(store.account(), &mut caller);
        assert_nothing_held(&store);
        (calls.load(Relaxed), caller.has_caught)
    };
    for kind in [Call::Write, Call::Read, Call::Discard] {
        let (calls, _) = run(kind, usize::MAX);
        let caught = [0, calls / 2, calls - 1].map(|nth| run(kind, nth).1);
        // The grouper's hash is random, so a run may end before the last call of another.
        assert!(caught[0], "no {kind:?} panicked");
    }
}

fn row(number: usize) -> Records {
    [noise(number, ROW_BYTES)].into_iter().collect()
}

#[test]
fn a_queue_fails_at_both_ends_after_a_panic() {
    with_each_panic(|account, caller| {
        let (mut writer, mut reader) = queue(account, ()).unwrap();
        for number in 0..ROWS {
            caller.call(|| writer.push(&row(number)));
        }
        caller.call(|| writer.finish());
        if caller.has_caught {
            // The error is the reader's last item, so it comes only once.
            caller.call(|| reader.next().transpose());
        } else {
            caller.drain(|| Ok(reader.next().transpose()?.is_some()));
        }
    });
}

#[test]
fn a_shuffle_fails_after_a_panic() {
    with_each_panic(|account, caller| {
        let mut shuffle = Shuffle::new(account, (), 2).unwrap();
        for number in 0..ROWS {
            caller.call(|| shuffle.push(&row(number), &[number as u64]));
        }
        for partition in 0..2 {
            caller.drain(|| Ok(shuffle.pop(partition)?.is_some()));
        }
    });
}

#[test]
fn a_join_fails_after_a_panic() {
    with_each_panic(|account, caller| {
        let mut join = HashJoin::new(account, (), (), 0).unwrap();
        for number in 0..ROWS / 2 {
            caller.call(|| join.push_build(&row(number), &[number as u64]));
        }
        for number in 0..ROWS / 2 {
            caller.call(|| join.push_probe(&row(number), &[number as u64]));
        }
        caller.call(|| join.finish());
        caller.drain(|| Ok(join.next_probe(|_| Ok(()))?.is_some()));
    });
}

#[test]
fn a_record_sorter_fails_after_a_panic() {
    with_each_panic(|account, caller| {
        let mut sorter = RecordSorter::new(account).unwrap();
        for number in 0..ROWS {
            caller.call(|| sorter.push(&number.to_le_bytes(), &noise(number, ROW_BYTES)));
        }
        if let Some(mut sorted) = caller.call(|| sorter.finish()) {
            caller.drain(|| Ok(sorted.next_record()?.is_some()));
        }
    });
}

#[cfg(feature = "arrow")]
#[test]
fn a_batch_sorter_fails_after_a_panic() {
    use forebay::arrow::array::{ArrayRef, BinaryArray, RecordBatch};
    use forebay::buffer::{SortKey, Sorter};

    let batch = |number| {
        let column: ArrayRef = Arc::new(BinaryArray::from_iter_values(row(number).iter()));
        RecordBatch::try_from_iter([("bytes", column)]).unwrap()
    };
    with_each_panic(|account, caller| {
        let keys = [SortKey::ascending("bytes")];
        let mut sorter = Sorter::new(account, batch(0).schema(), keys).unwrap();
        // With its key, a row takes twice its size.
        for number in 0..ROWS / 2 {
            caller.call(|| sorter.push(&batch(number)));
        }
        if let Some(mut sorted) = caller.call(|| sorter.finish()) {
            caller.drain(|| Ok(sorted.next().transpose()?.is_some()));
        }
    });
}

#[test]
fn a_grouper_fails_after_a_panic() {
    with_each_panic(|account, caller| {
        let builder = RecordGrouper::builder(account, |count: &mut u64, later| *count += later);
        let mut grouper = builder.compress(false).records().unwrap();
        for number in 0..ROWS {
            caller.call(|| grouper.push(&noise(number, ROW_BYTES), |count| *count += 1));
        }
        if let Some(mut groups) = caller.call(|| grouper.finish()) {
            caller.drain(|| Ok(groups.next_group()?.is_some()));
        }
    });
}
