//! What programs rely on besides calls: traits, the fields of JSON, and the kinds of refusals.

use forebay::buffer::{self, Records};
use forebay::cluster::{Policy, View, Worker};
use forebay::*;
use serde::Serialize;
use std::{fmt::Debug, io, time::Duration};

fn shared<T: Clone + Debug + Send + Sync + 'static>() {}
fn sent<T: Debug + Send + 'static>() {}

const _: &[fn()] = &[
    shared::<(Store, Account, Pin, Error, Dataset, Partition, Ticket, Executor, Revocations)>,
    shared::<(Blobs, Blob, Pods<u8>, PodPartition<u8>, Lists<u8, u8>, ListPartition<u8, u8>)>,
    shared::<(Values<u8>, ValuePartition<u8>, Snapshot, Health, Usage, Placement, Policy)>,
    sent::<(StoreBuilder, Scope, Reservation, Chunk, ChunkBuilder, Tracker<Vec<u8>>, View, Worker)>,
    sent::<(BlobWriter, BlobReader, PodWriter<u8>, ListWriter<u8, u8>, ValueWriter<u8>)>,
    sent::<(Blocks<PodBlock<u8>>, BlockStream<PodBlock<u8>>)>,
    sent::<(buffer::RecordSorter, buffer::SortedRecords, buffer::HashJoin<Records, ()>)>,
    sent::<(buffer::RecordGrouper<u8>, buffer::GroupedRecords<u8>, buffer::Shuffle<Records>)>,
    sent::<(buffer::QueueWriter<Records>, buffer::QueueReader<Records>)>,
    #[cfg(feature = "arrow")]
    shared::<(Table, TablePartition, Scan, Filter, Literal, Column, buffer::SortKey)>,
    #[cfg(feature = "arrow")]
    sent::<(TableWriter, Batches, BatchStream, buffer::Sorter, buffer::SortedBatches)>,
    #[cfg(feature = "arrow")]
    sent::<(buffer::Grouper<u8>, buffer::GroupedBatches<u8>)>,
];

#[track_caller]
fn has_fields(value: &impl Serialize, names: &str) {
    let json = serde_json::to_value(value).unwrap();
    for name in names.split(' ') {
        assert!(json.get(name).is_some(), "{name} is not in {json}");
    }
}

#[test]
fn the_json_of_a_snapshot_and_a_health_report_has_their_public_fields() -> Result<()> {
    let store = Store::builder().memory(MIN_MEMORY).build()?;
    let blobs = store.blobs("bytes")?;
    blobs.get_or_compute(0, |writer| writer.extend_from_slice(b"kept"))?;
    let (snapshot, health) = (store.snapshot(), blobs.health());
    has_fields(&snapshot, "executor stats accounts datasets");
    has_fields(&snapshot.stats, "limit used peak overdraft idle chunks");
    has_fields(&snapshot.stats, "disk_bytes disk_bytes_read disk_bytes_written");
    has_fields(&snapshot.accounts[0], "name depth used peak limit user revocable system");
    has_fields(&snapshot.accounts[0], "evictable minimum tags");
    has_fields(&snapshot.datasets[0], "id name account partitions segments live_rows deleted_rows");
    has_fields(&snapshot.datasets[0], "old_versions metadata_bytes memory_bytes");
    has_fields(&health, "summary small_segments resident_bytes spilled_bytes pinned_bytes");
    has_fields(&health, "long_pinned_bytes scan_open_bytes findings");
    Ok(())
}

#[test]
fn a_ticket_that_was_stored_through_serde_opens() {
    let stored = r#"{"owner": {"name": "here", "incarnation": 7},
                     "dataset": 1, "partition": 2, "version": 3, "bytes": 4, "bound": true}"#;
    let ticket: Ticket = serde_json::from_str(stored).unwrap();
    assert_eq!(ticket.owner(), &Executor::new("here", 7));
    assert_eq!((ticket.index(), ticket.is_bound()), (2, true));
}

#[test]
fn an_error_keeps_its_kind_through_those_of_io_and_arrow() {
    let ours = Ticket::from_bytes(&[]).unwrap_err();
    assert_eq!(Error::from(io::Error::from(ours.clone())).kind(), ErrorKind::Corrupt);
    assert_eq!(Error::from(io::Error::other("the caller's")).kind(), ErrorKind::External);
    #[cfg(feature = "arrow")]
    {
        use forebay::arrow::schema::ArrowError;
        assert_eq!(Error::from(ArrowError::from(ours)).kind(), ErrorKind::Corrupt);
        assert_eq!(Error::from(ArrowError::DivideByZero).kind(), ErrorKind::External);
    }
}

#[test]
fn settings_that_would_do_nothing_are_refused() -> Result<()> {
    let store = Store::builder().memory(MIN_MEMORY).build()?;
    let refusal = |builder: DatasetBuilder| builder.blobs().unwrap_err().kind();
    let (new, fill) = (|| store.dataset("bytes"), |_, _: &mut BlobWriter| Ok(()));
    assert_eq!(refusal(new().memory_only().droppable(1, fill)), ErrorKind::InvalidInput);
    assert_eq!(refusal(new().droppable(1, fill).memory_only()), ErrorKind::InvalidInput);
    #[cfg(feature = "arrow")]
    for builder in [new().layout(Layout::Plain), new().manual_compaction()] {
        assert_eq!(refusal(builder), ErrorKind::InvalidInput);
    }
    new().blobs()?;
    assert_eq!(refusal(new().existing_ok().bound()), ErrorKind::AlreadyExists);
    Ok(())
}

#[test]
fn only_an_admission_that_can_never_succeed_is_too_large() -> Result<()> {
    let store = Store::builder().memory(MIN_MEMORY).revocation_patience(Duration::ZERO).build()?;
    let refusal = |account| buffer::RecordSorter::new(account).unwrap_err().kind();
    let small = store.account().child("small").limit(100 * KIB).open()?;
    assert_eq!(refusal(&small), ErrorKind::TooLarge);
    let _held = store.account().reserve(MIN_MEMORY - 100 * KIB)?;
    assert_eq!(refusal(store.account()), ErrorKind::OutOfMemory);
    Ok(())
}

#[cfg(feature = "arrow")]
#[test]
fn no_buffer_takes_columns_in_another_order() -> Result<()> {
    use forebay::arrow::array::{RecordBatch, record_batch};
    let store = Store::builder().memory(2 * MIN_MEMORY).build()?;
    let batch = record_batch!(("id", Int64, [1]), ("price", Int64, [100]))?;
    let (account, schema, swapped) = (store.account(), || batch.schema(), batch.project(&[1, 0])?);
    for pushed in [
        buffer::Sorter::new(account, schema(), [buffer::SortKey::ascending(1)])?.push(&swapped),
        buffer::Shuffle::<RecordBatch>::new(account, schema(), 1)?.push(&swapped, &[0]),
        buffer::queue::<RecordBatch>(account, schema())?.0.push(&swapped),
        buffer::HashJoin::<_, ()>::new(account, schema(), schema(), 0)?.push_build(&swapped, &[0]),
    ] {
        assert_eq!(pushed.unwrap_err().kind(), ErrorKind::TypeMismatch);
    }
    Ok(())
}
