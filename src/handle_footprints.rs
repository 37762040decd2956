//! [`Footprint`] for Forebay's own handles, and [`Store::footprint`].
//!
//! These are not in the `footprint` module because that is a low layer, which may not import the
//! types above it.
//!
//! A handle that holds a chunk or a pin counts that chunk's memory as off-heap. A handle on a
//! store, an account, a dataset or a scan counts only its own size: what is behind it is shared
//! with other handles, and is on the ledger already.

use crate::account::{Account, Reservation};
use crate::buffer::MatchFlags;
use crate::cache::{Dataset, Partition};
use crate::footprint::{
    Coverage, Footprint, FootprintTally, Measurement, Meter, impl_footprint, measure_into,
    owns_nothing,
};
use crate::locality::{Executor, Ticket};
use crate::pool::{Chunk, ChunkBuilder, Pin};
use crate::records::{
    Blob, BlobReader, Blobs, BlockStream, Blocks, List, ListBlock, ListPartition, Lists, PodBlock,
    PodPartition, Pods, ValueBlock, ValuePartition, Values,
};
use crate::store::{Scope, Store, WeakStore};
#[cfg(feature = "arrow")]
use crate::table::{BatchStream, Batches, Table, TablePartition};

impl Store {
    /// As [`footprint`](crate::footprint()), but Arrow buffers and `Bytes` that point into this
    /// store's chunks count as off-heap. Takes a lock briefly for each buffer, to look its address
    /// up.
    pub fn footprint<T: Footprint + ?Sized>(&self, value: &T) -> Measurement {
        measure_into(value, FootprintTally::default(), Coverage::Deep, &|address| {
            self.account().is_pool_address(address)
        })
        .measurement(size_of_val(value))
    }
}

impl_footprint! {
    {} Chunk: |chunk, meter| meter.add_off_heap(chunk.addresses());
    {} Pin: |pin, meter| meter.add_off_heap(pin.addresses());
    {} ChunkBuilder: |builder, meter| {
        let start = builder.as_ptr().addr();
        meter.add_off_heap(start..start + builder.capacity());
    };
    {T} PodBlock<T>: |block, meter| meter.add(&block.pin);
    {H, T} ListBlock<H, T>: |block, meter| meter.add(&block.pin);
    {H, T} List<H, T>: |list, meter| meter.add(&list.0);
    {T} ValueBlock<T>: |block, meter| meter.add(&block.0);
    {} MatchFlags: |flags, meter| meter.add(&flags.words);
    {} Executor: |executor, meter| meter.add(&executor.name);
    {} Ticket: |ticket, meter| meter.add(&ticket.owner);
}

owns_nothing!(Store, Scope, Account, Reservation, Dataset, Partition, Blobs, Blob, BlobReader);
owns_nothing!(WeakStore);
owns_nothing! {
    {T} [Pods<T>], {H, T} [Lists<H, T>], {T} [Values<T>],
    {T} [PodPartition<T>], {H, T} [ListPartition<H, T>], {T} [ValuePartition<T>],
    {B} [Blocks<B>], {B} [BlockStream<B>],
}
#[cfg(feature = "keyed")]
owns_nothing! { {K, V} [crate::keyed::KeyedCache<K, V>], }
#[cfg(feature = "arrow")]
owns_nothing!(Table, TablePartition, Batches, BatchStream);
