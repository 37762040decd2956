//! What Forebay's own handles keep alive. None counts the store behind it.

use crate::footprint::{Footprint, Measurement, Meter, Reach, Tally, owns_nothing, walk};
use crate::{Account, Blob, Blobs, Chunk, ChunkBuilder, Dataset, Partition, Pin};
use crate::{Reservation, Store};

impl Store {
    /// As [`footprint`](crate::footprint()), but Arrow buffers and `Bytes` that point into this
    /// store's chunks count as off-heap. Costs a short lock for each buffer.
    pub fn footprint<T: Footprint + ?Sized>(&self, value: &T) -> Measurement {
        let heap = &self.account().0.pool.heap;
        walk(value, Tally::default(), Reach::All, &|address| heap.contains(address))
            .measurement(size_of_val(value))
    }
}

impl Footprint for Chunk {
    fn measure<'a>(&'a self, meter: &mut Meter<'a>) {
        meter.add_off_heap(self.addresses());
    }
}

impl Footprint for Pin {
    fn measure<'a>(&'a self, meter: &mut Meter<'a>) {
        meter.add_off_heap(self.addresses());
    }
}

impl Footprint for ChunkBuilder {
    fn measure<'a>(&'a self, meter: &mut Meter<'a>) {
        let start = self.as_ptr().addr();
        meter.add_off_heap(start..start + self.capacity());
    }
}

owns_nothing!(Store, Account, Reservation, Dataset, Partition, Blobs, Blob);
#[cfg(feature = "arrow")]
owns_nothing!(crate::Table, crate::TablePartition, crate::Batches, crate::BatchStream);
