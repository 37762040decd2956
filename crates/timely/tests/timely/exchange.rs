//! Exchanges to a consumer that falls behind.

use crate::disk::FakeDisk;
use crate::{loopback, stall};
use forebay::{KIB, MIB, Store, StoreBuilder};
use std::sync::Barrier;
use timely::bytes::arc::BytesMut;
use timely::communication::allocator::zero_copy::bytes_exchange::{
    BytesPull, BytesPush, MergeQueue,
};
use timely::communication::allocator::zero_copy::bytes_slab::BytesSlab;
use timely::communication::buzzer::Buzzer;
use timely::dataflow::operators::{Exchange, Input, Probe, ToStream};
use timely::{CommunicationConfig, WorkerConfig, execute::execute_from};

fn small() -> StoreBuilder {
    Store::builder().memory(16 * MIB).threads(0)
}

/// The writing and the reading end of one queue.
fn queue(store: &Store) -> (MergeQueue, MergeQueue) {
    let (writer, reader) = forebay_timely::hooks(store.account()).spill.unwrap()();
    MergeQueue::new_pair(Buzzer::default(), Some(writer), Some(reader))
}

#[test]
fn a_stalled_consumer_gets_every_record_within_the_budget() {
    let store = small().build().unwrap();
    stall::exchange(&store, 40 * MIB);
    let stats = store.stats();
    assert!(stats.peak <= stats.limit && stats.disk_bytes_read > 24 * MIB as u64, "{stats:?}");
    assert_eq!((stats.used, stats.disk_bytes), (0, 0));
}

#[test]
fn a_backlog_that_came_over_a_socket_spills() {
    let store = Store::builder().memory(24 * MIB).build().unwrap();
    let addresses = loopback::free_addresses();
    let [(mut builders, first), (more, second)] = [0, 1]
        .map(|process| {
            let (store, addresses) = (store.clone(), addresses.clone());
            std::thread::spawn(move || loopback::connect(&store, process, addresses))
        })
        .map(|connecting| connecting.join().unwrap());
    builders.extend(more);
    stall::exchange_over(builders, Box::new((first, second)), 48 * MIB);
    let stats = store.stats();
    assert!(stats.peak <= stats.limit && stats.disk_bytes_read > 0, "{stats:?}");
}

#[test]
fn a_full_disk_overdraws_and_loses_nothing() {
    for settings in [small().disk_quota(8 * MIB as u64), small().no_spill()] {
        let store = settings.build().unwrap();
        stall::exchange(&store, 32 * MIB);
        assert!(store.stats().peak > store.stats().limit);
        assert_eq!(store.stats().used, 0);
    }
}

#[test]
fn spilled_messages_are_read_while_another_holder_overdraws() {
    let store = small().build().unwrap();
    let (mut writer, mut reader) = queue(&store);
    writer.extend([BytesMut::from(vec![7; MIB]).freeze()]);
    let _other = store.account().force_reserve(20 * MIB);
    store.account().spill().unwrap();

    let mut read = Vec::new();
    reader.drain_into(&mut read);
    assert_eq!(store.stats().disk_bytes_read, MIB as u64);
    assert!(read[0][..] == vec![7; MIB]);
}

#[test]
fn short_messages_do_not_keep_their_buffers() {
    let store = small().build().unwrap();
    let mut slab = BytesSlab::new(20, forebay_timely::hooks(store.account()).refill);
    let (mut writer, mut reader) = queue(&store);
    for byte in 0..100 {
        slab.ensure_capacity(MIB);
        slab.empty()[..64].fill(byte);
        slab.make_valid(64);
        writer.extend([slab.extract(64)]);
    }
    assert!(store.stats().peak < 10 * MIB);

    let mut read = Vec::new();
    reader.drain_into(&mut read);
    let read = read.iter().flat_map(|bytes| bytes.iter().copied());
    assert!(read.eq((0..100).flat_map(|byte| [byte; 64])));
}

#[test]
#[should_panic = "could not read back spilled messages"]
fn damaged_messages_are_never_delivered() {
    let disk = FakeDisk::default();
    let store = small().spill_file(disk.clone()).build().unwrap();
    let (mut writer, mut reader) = queue(&store);
    writer.extend([BytesMut::from(vec![7; MIB]).freeze()]);
    store.account().spill().unwrap();
    disk.bytes.lock().unwrap()[KIB] ^= 1;
    reader.drain_into(&mut Vec::new());
}

#[test]
fn a_worker_does_not_park_behind_messages_for_a_later_dataflow() {
    let store = small().build().unwrap();
    let hooks = forebay_timely::hooks(store.account());
    let (builders, network) = CommunicationConfig::ProcessBinary(2).try_build_with(hooks).unwrap();
    let sent = Barrier::new(2);
    let settings = WorkerConfig::default().idle_spin(std::time::Duration::ZERO);
    let workers = execute_from(builders, network, settings, move |worker| {
        let (first, probe) = worker.dataflow::<u64, _, _>(|scope| {
            let (input, stream) = scope.new_input::<Vec<u64>>();
            (input, stream.exchange(|_| 1).probe().0)
        });
        let second = |worker: &mut timely::worker::Worker, records: u64| {
            worker.dataflow::<u64, _, _>(|scope| {
                (0..records).to_stream(scope).container::<Vec<_>>().exchange(|_| 1);
            });
        };
        if worker.index() == 0 {
            second(worker, 500_000);
            (0..100).for_each(|_| _ = worker.step());
            first.close();
            worker.step();
            sent.wait();
        } else {
            first.close();
            sent.wait();
            worker.step_or_park_while(None, || !probe.done());
            second(worker, 0);
        }
    });
    assert_eq!(workers.unwrap().join(), [Ok(()), Ok(())]);
}
