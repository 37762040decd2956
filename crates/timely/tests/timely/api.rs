//! Programs that follow the user docs. A change that breaks one needs an upgrade step in CHANGELOG.md.

use forebay::{Account, Result, Store, ValuePartition};
use forebay_timely::{Cache, Data, Event, Outcome, hooks, replay};
use std::{cell::RefCell, rc::Rc};
use timely::communication::Hooks;
use timely::dataflow::operators::Inspect;

const _: fn(&Account) -> Hooks = hooks;

type Cached<D> = ValuePartition<Event<u64, D>>;

/// Replays a partition into a new one, and gives that with the records that went by.
fn copy<D: Data + Clone + Send>(store: &Store, from: Cached<D>) -> Result<(Cached<D>, Vec<D>)> {
    let dataset = store.dataset("copy").values()?;
    timely::execute_directly(move |worker| {
        let seen = Rc::new(RefCell::new(Vec::new()));
        let (cached, replayed): (Outcome<Cached<D>>, Outcome<()>) = worker.dataflow(|scope| {
            let ((stream, replayed), seen) = (replay(scope, [from]), seen.clone());
            let see = move |record: &D| seen.borrow_mut().push(record.clone());
            (stream.inspect(see).cache(&dataset), replayed)
        });
        replayed.wait(worker)?;
        Ok((cached.wait(worker)?, seen.take()))
    })
}

#[test]
fn a_stored_stream_of_events_opens_and_replays() -> Result<()> {
    let store = Store::builder().build()?;
    let events = [
        Event::Records { times: vec![0_u64], records: vec![7_u32, 70_000] },
        Event::Frontier(vec![300]),
        Event::Records { times: vec![300], records: vec![9] },
    ];
    let stream = include_bytes!("events.v1.bin");
    let stored: Cached<u32> = store.dataset("stored").values()?.import(0, &stream[..])?;
    assert_eq!(stored.iter()?.collect::<Result<Vec<_>>>()?, events);

    let (copied, seen) = copy(&store, stored)?;
    assert_eq!(seen, [7, 70_000, 9]);
    let mut copied = copied.iter()?.collect::<Result<Vec<_>>>()?;
    copied.retain(|event| matches!(event, Event::Records { .. }));
    assert_eq!(copied, [events[0].clone(), events[2].clone()]);
    Ok(())
}
