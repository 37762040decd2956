//! Waiting for admission, for memory and for other calls.

use super::*;
use crate::support;
use forebay::buffer::{RecordSorter, Records, Shuffle};
use forebay::{ErrorKind, Kind, MIB, Result};
use futures_lite::future::{yield_now, zip};

const LONG: Duration = Duration::from_secs(600);

#[test]
fn buffers_wait_for_admission_without_threads_and_are_all_admitted() {
    support::alone(|| {
        let store = small(2).build().unwrap();
        let patient = store.account().with_admission_timeout(LONG);
        let admit = async |_| {
            let shuffle = patient.admit_async(|account| Shuffle::<Records>::new(account, (), 4));
            let mut shuffle = shuffle.await.unwrap();
            yield_now().await;
            shuffle.push(&["ash"].into_iter().collect(), &[1]).unwrap();
            #[cfg(target_os = "linux")]
            assert_eq!(call_threads(), 0);
        };
        run_all((0..300).map(admit));
        assert_eq!(store.account().used(), 0);
        assert!(store.stats().peak <= MIN_MEMORY);
    });
}

#[test]
fn a_wait_for_admission_ends_with_a_timeout_an_abort_or_a_drop() -> Result<()> {
    let store = small(2).build()?;
    let query = store.account().child("query").open()?;
    let rival = store.account().reserve(MIN_MEMORY - 64 * KIB)?;
    let admit = async |timeout| {
        let patient = query.with_admission_timeout(timeout);
        patient.admit_async(RecordSorter::new).await.unwrap_err().kind()
    };
    assert_eq!(run(admit(Duration::from_millis(20))), ErrorKind::OutOfMemory);
    let refused = run(query.admit_async(RecordSorter::new));
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(run(cancel_at(1, admit(LONG))), None);
    assert_eq!(run(zip(admit(LONG), async { query.abort("planned") })).0, ErrorKind::Aborted);
    drop(rival);
    let tiny = store.account().child("tiny").limit(64 * KIB).open()?.with_admission_timeout(LONG);
    let refused = run(tiny.admit_async(RecordSorter::new));
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::TooLarge);
    assert_eq!(store.account().used(), 0);
    Ok(())
}

#[test]
fn admission_into_a_full_cache_leaves_the_writes_to_other_threads() -> Result<()> {
    let rig = Rig::new();
    for account in [rig.store.account().clone(), rig.store.account().with_admission_timeout(LONG)] {
        let _full = run(rig.fill());
        run(account.admit_async(RecordSorter::new))?;
        run(account.child("guaranteed").minimum(2 * MIB).open_async())?;
    }
    rig.finish();
    Ok(())
}

#[test]
fn a_task_answers_the_revocation_that_another_on_its_thread_waits_for() -> Result<()> {
    let rig = Rig::new();
    let blobs = rig.store.unnamed_dataset().blobs()?;
    let mut hoard = rig.store.account().reservation(Kind::Revocable, "hoard");
    hoard.try_grow(MIN_MEMORY - rig.store.account().used() - 8 * KIB)?;
    let bytes = noise(0, 6 * MIB);
    let write = blobs.get_or_compute_async(0, async |it| it.extend_from_slice(&bytes).await);
    let answer = async {
        hoard.revocations().requested().await;
        drop(hoard);
    };
    assert_eq!(run(zip(write, answer)).0?.rows(), bytes.len() as u64);
    drop(blobs);
    rig.finish();
    Ok(())
}

#[test]
fn calls_that_wait_for_a_queued_one_do_not_deadlock() {
    let store = small(2).build().unwrap();
    // More than may usually run at once, and none ends until all have started.
    let all_started = Arc::new(std::sync::Barrier::new(20));
    let call = |_| {
        let all_started = all_started.clone();
        store.account().offload(move || all_started.wait().is_leader())
    };
    assert_eq!(run_all((0..20).map(call)).into_iter().filter(|&is_leader| is_leader).count(), 1);
}
