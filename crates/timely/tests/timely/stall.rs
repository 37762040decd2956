//! An exchange whose consumer takes no step until all has been sent.

use forebay::Store;
use std::any::Any;
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Barrier;
use timely::communication::AllocatorBuilder;
use timely::dataflow::operators::{Exchange, Input, Inspect};
use timely::{CommunicationConfig, WorkerConfig, execute::execute_from};

type Record = [u64; 8];

fn record(number: u64) -> Record {
    std::array::from_fn(|word| number.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(word as u32))
}

/// Sends `bytes` of records from one worker to another.
/// Panics unless each arrives once, whole and in order.
pub fn exchange(store: &Store, bytes: usize) {
    let hooks = forebay_timely::hooks(store.account());
    let (builders, network) = CommunicationConfig::ProcessBinary(2).try_build_with(hooks).unwrap();
    exchange_over(builders, network, bytes);
}

/// As `exchange`, between two workers that are connected already.
pub fn exchange_over(builders: Vec<AllocatorBuilder>, network: Box<dyn Any + Send>, bytes: usize) {
    let records = (bytes / size_of::<Record>()) as u64;
    let sent = Barrier::new(2);
    let workers = execute_from(builders, network, WorkerConfig::default(), move |worker| {
        let arrived = Rc::new(Cell::new(0));
        let mut input = worker.dataflow::<u64, _, _>(|scope| {
            let (input, stream) = scope.new_input::<Vec<Record>>();
            let arrived = arrived.clone();
            stream.exchange(|_| 1).inspect(move |got| {
                assert_eq!(*got, record(arrived.replace(arrived.get() + 1)));
            });
            input
        });
        if worker.index() == 0 {
            for number in 0..records {
                input.send(record(number));
                if number % 1024 == 0 {
                    worker.step();
                }
            }
        }
        input.close();
        sent.wait();
        while worker.step_or_park(None) {}
        arrived.get()
    });
    assert_eq!(workers.unwrap().join(), [Ok(0), Ok(records)]);
}
