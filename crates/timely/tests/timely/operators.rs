//! Caching a stream and replaying it.

use crate::disk::FakeDisk;
use forebay::{ErrorKind, MIN_MEMORY, Store, StoreBuilder, ValuePartition, Values};
use forebay_timely::{Cache, Event, replay};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use timely::dataflow::operators::{Exchange, Input, Inspect, Probe, ToStream};
use timely::worker::Worker;

type Numbers = Values<Event<u64, u64>>;
type Part = ValuePartition<Event<u64, u64>>;

/// About twice the smallest budget.
const MANY: u64 = 1_000_000;

fn small() -> StoreBuilder {
    Store::builder().memory(MIN_MEMORY).threads(0)
}

fn numbers(store: &Store, name: &str) -> Numbers {
    store.dataset(name).values().unwrap()
}

/// Counts down from the top, so that each number takes eight bytes.
fn cache_many(worker: &mut Worker, dataset: &Numbers) -> forebay::Result<Part> {
    let many = (0..MANY).map(|number| !number);
    worker.dataflow(|scope| many.to_stream(scope).cache(dataset)).wait(worker)
}

fn written(dataset: &Numbers, index: usize, events: &[Event<u64, u64>]) -> Part {
    let mut writer = dataset.writer(index).unwrap();
    events.iter().for_each(|event| writer.push(event).unwrap());
    writer.finish().unwrap()
}

fn at(time: u64) -> Event<u64, u64> {
    Event::Records { times: vec![time], records: vec![time] }
}

#[test]
fn a_replay_keeps_times_and_advances_as_the_input_did() {
    let store = small().build().unwrap();
    let dataset = numbers(&store, "epochs");
    timely::execute_directly(move |worker| {
        let (mut input, cached) = worker.dataflow(|scope| {
            let (input, stream) = scope.new_input::<Vec<u64>>();
            (input, stream.cache(&dataset))
        });
        for epoch in 0..4 {
            (0..20_000).for_each(|_| input.send(epoch));
            input.advance_to(epoch + 1);
            (0..3).for_each(|_| _ = worker.step());
        }
        assert_eq!(dataset.partition(0).unwrap_err().kind(), ErrorKind::NotFound);
        input.close();
        let partition = cached.wait(worker).unwrap();

        let seen = Rc::new(Cell::new(0));
        let (probe, replayed) = worker.dataflow(|scope| {
            let ((stream, outcome), seen) = (replay(scope, [partition]), seen.clone());
            let stream = stream.inspect_core(move |batch| {
                if let Ok((stamp, records)) = batch {
                    assert!(records.iter().all(|record| stamp.elements() == [*record]));
                    seen.set(seen.get() + records.len());
                }
            });
            (stream.probe().0, outcome)
        });
        worker.step_while(|| probe.less_equal(&0));
        assert!((20_000..40_000).contains(&seen.get()), "{}", seen.get());
        replayed.wait(worker).unwrap();
        worker.step_while(|| !probe.done());
        assert_eq!(seen.get(), 80_000);
    });
}

#[test]
fn a_stream_larger_than_the_budget_replays_a_little_at_each_step() {
    let store = small().build().unwrap();
    let dataset = numbers(&store, "many");
    timely::execute_directly(move |worker| {
        let partition = cache_many(worker, &dataset).unwrap();
        let seen = Rc::new(Cell::new(0));
        let replayed = worker.dataflow(|scope| {
            let ((stream, outcome), seen) = (replay(scope, [partition]), seen.clone());
            stream.inspect(move |number| assert_eq!(!number, seen.replace(seen.get() + 1)));
            outcome
        });
        let mut before = 0;
        while worker.step() {
            assert!(seen.get() - before < 10_000);
            before = seen.get();
        }
        replayed.wait(worker).unwrap();
        assert_eq!(seen.get(), MANY);
    });
    let stats = store.stats();
    assert!(stats.disk_bytes_read > 0 && stats.peak <= stats.limit, "{stats:?}");
}

#[test]
fn each_worker_caches_its_own_share() {
    let store = small().build().unwrap();
    let dataset = numbers(&store, "shares");
    let shared = dataset.clone();
    let workers = timely::execute(timely::Config::process(3), move |worker| {
        let all = (0..30).filter({
            let first = worker.index() == 0;
            move |_| first
        });
        let cached = worker.dataflow(|scope| {
            all.to_stream(scope).container::<Vec<u64>>().exchange(|&key| key).cache(&shared)
        });
        cached.wait(worker).unwrap().index()
    });
    assert_eq!(workers.unwrap().join(), [Ok(0), Ok(1), Ok(2)]);
    for index in 0..3 {
        let events: Vec<_> = dataset.partition(index).unwrap().iter().unwrap().flatten().collect();
        let records = (index as u64..30).step_by(3).collect();
        assert_eq!(events, [Event::Records { times: vec![0], records }]);
    }
}

#[test]
fn a_later_partition_may_start_at_an_earlier_time() {
    let store = small().build().unwrap();
    let dataset = numbers(&store, "two");
    timely::execute_directly(move |worker| {
        let late = written(&dataset, 0, &[Event::Frontier(vec![5]), at(5)]);
        let early = written(&dataset, 1, &[at(1)]);
        let seen = Rc::new(RefCell::new(Vec::new()));
        let replayed = worker.dataflow(|scope| {
            let ((stream, outcome), seen) = (replay(scope, [late, early]), seen.clone());
            stream.inspect(move |number| seen.borrow_mut().push(*number));
            outcome
        });
        replayed.wait(worker).unwrap();
        while worker.step() {}
        seen.borrow_mut().sort();
        assert_eq!(*seen.borrow(), [1, 5]);
    });
}

#[test]
fn a_failed_cache_publishes_nothing_and_lets_its_dataflow_end() {
    let store = small().no_spill().build().unwrap();
    let dataset = numbers(&store, "too many");
    timely::execute_directly(move |worker| {
        assert_eq!(cache_many(worker, &dataset).unwrap_err().kind(), ErrorKind::OutOfMemory);
        while worker.step() {}
        assert_eq!(dataset.partition(0).unwrap_err().kind(), ErrorKind::NotFound);

        dataset.free();
        assert_eq!(cache_many(worker, &dataset).unwrap_err().kind(), ErrorKind::Freed);
    });
    assert_eq!(store.stats().chunks, 0);
}

#[test]
fn a_failed_replay_is_not_cached_as_if_it_were_whole() {
    let disk = FakeDisk::default();
    let store = small().spill_file(disk.clone()).build().unwrap();
    timely::execute_directly(move |worker| {
        let partition = cache_many(worker, &numbers(&store, "damaged")).unwrap();
        store.account().spill().unwrap();
        disk.bytes.lock().unwrap()[MIN_MEMORY] ^= 1;

        let copy = numbers(&store, "copy");
        let (replayed, cached) = worker.dataflow(|scope| {
            let (stream, outcome) = replay(scope, [partition]);
            (outcome, stream.cache(&copy))
        });
        (0..500).for_each(|_| _ = worker.step());
        assert_eq!(replayed.wait(worker).unwrap_err().kind(), ErrorKind::Corrupt);
        assert!(cached.wait(worker).unwrap_err().to_string().contains("dataflow was dropped"));
        assert_eq!(copy.partition(0).unwrap_err().kind(), ErrorKind::NotFound);
    });
}

#[test]
#[should_panic = "goes back to 1, behind its frontier"]
fn an_error_that_nobody_waits_for_is_a_panic() {
    let store = small().build().unwrap();
    let partition = written(&numbers(&store, "backwards"), 0, &[Event::Frontier(vec![5]), at(1)]);
    timely::execute_directly(|worker| worker.dataflow(|scope| drop(replay(scope, [partition]))));
}

/// Runs `job`. The deadline only turns a hang into a failure.
fn within_a_minute<R: Send + 'static>(job: impl FnOnce() -> R + Send + 'static) -> R {
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(job()).unwrap());
    receiver.recv_timeout(std::time::Duration::from_secs(60)).expect("the job hangs or panicked")
}

#[test]
fn a_replay_that_fails_on_one_worker_fails_on_all_and_the_job_ends() {
    use timely::CommunicationConfig::{Process, ProcessBinary};

    for communication in [Process(3), ProcessBinary(3)] {
        let store = small().build().unwrap();
        let dataset = numbers(&store, "shares");
        let config = timely::Config { communication, worker: Default::default() };
        let workers = timely::execute(config, move |worker| {
            let last_time = if worker.index() == 1 { 1 } else { 5 };
            let events = [Event::Frontier(vec![5]), at(last_time)];
            let partition = written(&dataset, worker.index(), &events);
            let replayed = worker.dataflow(|scope| {
                let (stream, outcome) = replay(scope, [partition]);
                stream.exchange(|&key| key).probe();
                outcome
            });
            replayed.wait(worker).map_err(|error| error.to_string())
        });
        for outcome in within_a_minute(|| workers.unwrap().join()) {
            assert!(outcome.unwrap().unwrap_err().contains("goes back to 1"));
        }
    }
}

#[test]
fn waiting_for_a_cache_behind_a_failed_replay_gives_the_replays_error() {
    let store = small().build().unwrap();
    let partition = written(&numbers(&store, "backwards"), 0, &[Event::Frontier(vec![5]), at(1)]);
    let copy = numbers(&store, "copy");
    let outcomes = within_a_minute(|| {
        timely::execute_directly(move |worker| {
            let (replayed, cached) = worker.dataflow(|scope| {
                let (stream, outcome) = replay(scope, [partition]);
                (outcome, stream.cache(&copy))
            });
            [cached.wait(worker).map(drop), replayed.wait(worker)]
        })
    });
    for outcome in outcomes {
        assert!(outcome.unwrap_err().to_string().contains("goes back to 1"));
    }
}

#[test]
fn records_that_would_not_read_back_fail_the_cache() {
    #[derive(Clone, serde::Serialize, serde::Deserialize)]
    struct Reading(u8, #[serde(default, skip_serializing_if = "Option::is_none")] Option<u8>);

    impl forebay::Tag for Reading {
        fn tag() -> String {
            "test.Reading".into()
        }
    }
    let store = small().build().unwrap();
    let dataset = store.dataset("readings").values::<Event<u64, Reading>>().unwrap();
    timely::execute_directly(move |worker| {
        let readings = (0..5000).map(|number| Reading(0, (number < 4999).then_some(1)));
        let cached = worker.dataflow(|scope| readings.to_stream(scope).cache(&dataset));
        assert!(cached.wait(worker).unwrap_err().to_string().contains("would not read back"));
        assert_eq!(dataset.partition(0).unwrap_err().kind(), ErrorKind::NotFound);
    });
}
