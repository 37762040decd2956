//! `get_or_compute_async`.

use super::records::read;
use super::*;
use crate::support;
use forebay::{Error, ErrorKind, Result};
use futures_lite::future::{pending, yield_now, zip};

#[test]
fn many_tasks_and_a_thread_share_one_computation_and_the_tasks_wait_without_threads() {
    support::alone(|| {
        let store = small(2).build().unwrap();
        let blobs = store.blobs("shared").unwrap();
        let computations = AtomicUsize::new(0);
        let blocked = Mutex::new(None);
        let get = async |_| {
            let blob = blobs.get_or_compute_async(0, async |writer| {
                computations.fetch_add(1, Relaxed);
                let blobs = blobs.clone();
                let get = move || blobs.get_or_compute(0, |_| panic!("computed twice"));
                *blocked.lock().unwrap() = Some(thread::spawn(get));
                // By now every other task has come to wait.
                yield_now().await;
                #[cfg(target_os = "linux")]
                assert_eq!(call_threads(), 0);
                writer.extend_from_slice(b"once").await
            });
            assert_eq!(read(&blob.await.unwrap()).await.unwrap(), b"once");
        };
        run_all((0..1000).map(get));
        assert_eq!(computations.load(Relaxed), 1);
        assert_eq!(blocked.into_inner().unwrap().unwrap().join().unwrap().unwrap().rows(), 4);
        #[cfg(target_os = "linux")]
        support::eventually("the idle threads end", || call_threads() == 0);
    });
}

#[test]
fn a_cancelled_or_failed_computation_hands_over_to_a_waiter() -> Result<()> {
    let store = small(2).build()?;
    let blobs = store.blobs("shared")?;
    run(async {
        let mut stuck = Box::pin(blobs.get_or_compute_async(0, async |writer| {
            writer.extend_from_slice(b"never seen").await?;
            pending().await
        }));
        assert!(is_pending(stuck.as_mut()).await);
        let failing = blobs.get_or_compute_async(0, async |_| Err(Error::external("planned")));
        let sound = blobs.get_or_compute_async(0, async |it| it.extend_from_slice(b"third").await);
        let ((failed, blob), ()) = zip(zip(failing, sound), async { drop(stuck) }).await;
        assert_eq!(failed.unwrap_err().kind(), ErrorKind::External);
        assert_eq!(read(&blob?).await?, b"third");
        Ok(())
    })
}

#[test]
fn a_waiter_is_woken_by_a_writer_that_comes_first_and_by_a_free() -> Result<()> {
    let store = small(2).build()?;
    let blobs = store.blobs("shared")?;
    let stuck = |index| blobs.get_or_compute_async(index, async |_| pending().await);
    run(async {
        let mut computing = pin!(zip(stuck(0), stuck(1)));
        assert!(is_pending(computing.as_mut()).await);
        let write = async { blobs.writer(0)?.into_async().finish().await };
        let (found, written) = zip(stuck(0), write).await;
        assert_eq!(found?.version(), written?.version());
        let (freed, ()) = zip(stuck(1), blobs.free_async()).await;
        assert_eq!(freed.unwrap_err().kind(), ErrorKind::Freed);
        Ok(())
    })
}

#[test]
fn computations_that_await_each_other_get_an_error_and_no_hang() -> Result<()> {
    let store = small(2).build()?;
    let blobs = store.blobs("cyclic")?;
    let needs = async |(index, other)| {
        let compute = blobs.get_or_compute_async(index, async |_| {
            yield_now().await;
            blobs.get_or_compute_async(other, async |_| Ok(())).await.map(drop)
        });
        compute.await.err().map(|error| error.kind())
    };
    assert_eq!(run(needs((0, 0))), Some(ErrorKind::Deadlock));
    assert_eq!(run_all([(1, 2), (2, 1)].map(needs)), [None, Some(ErrorKind::Deadlock)]);

    // Two parts of one computation that need the same partition are no cycle.
    let both = blobs.get_or_compute_async(3, async |_| {
        assert_eq!(zip(needs((4, 5)), needs((4, 5))).await, (None, None));
        Ok(())
    });
    run(both).map(drop)
}

#[test]
fn a_computation_that_awaits_a_call_which_needs_it_gets_an_error_and_no_hang() -> Result<()> {
    let store = small(2).build()?;
    let blobs = store.blobs("cyclic")?;
    let outcome = run(blobs.get_or_compute_async(0, async |_| {
        let blobs = blobs.clone();
        store.account().offload(move || blobs.get_or_compute(0, |_| Ok(())).map(drop)).await
    }));
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Deadlock);
    Ok(())
}
