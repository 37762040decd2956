//! Executors that die, restart, or freeze, and clients that vanish.

use crate::fleet::{Fleet, register, rows, spawn};
use crate::{queries, support::*};
use datafusion::prelude::SessionContext;
use forebay_ballista::ClusterExt;
use futures::FutureExt;
use std::panic::AssertUnwindSafe;
use std::process::{Child, Command};
use std::time::Instant;

const SUM: &str = "SELECT sum(l_quantity), max(l_comment) FROM lineitem";

/// The failure of a query for a lost executor, at a point where the test expects an answer.
type Loss = String;

/// Runs `scenario` on a cluster with a short `--executor-timeout`, and after a [`Loss`] on a new one with a longer.
///
/// A busy machine can keep a live executor silent for that long. The scheduler then rightly gives it up and tells
/// it to exit, so the same cluster would never answer again.
async fn with_a_short_timeout(
    executors: usize,
    scenario: impl AsyncFn(&mut Fleet, &Data) -> Result<(), Loss>,
) {
    let data = Data::new().await;
    let mut losses = Vec::new();
    for seconds in [3, 10, 40] {
        let timeout = format!("--executor-timeout={seconds}");
        let mut fleet = Fleet::start(&[&timeout], &EXECUTOR, executors).await;
        match scenario(&mut fleet, &data).await {
            Ok(()) => return,
            Err(loss) => losses.push(loss),
        }
    }
    panic!("{losses:#?}");
}

/// Checks the answer of `SUM`. A loss may fail the query, but never changes its answer.
async fn check_unless_lost(data: &Data, session: &SessionContext) -> Result<(), Loss> {
    let answer = rows(session, SUM).await.map_err(|error| {
        let message = error.to_string();
        assert!(["was lost", "no executor"].iter().any(|it| message.contains(it)), "{message}");
        message
    })?;
    assert_eq!(answer, data.answer(SUM).await);
    Ok(())
}

fn signal(child: &Child, name: &str) {
    let sent = Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status();
    assert!(sent.unwrap().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn kills_during_fills_and_queries_change_no_answer() {
    let (mut fleet, data) = (Fleet::start(&[], &EXECUTOR, 2).await, Data::new().await);
    let (mut random, sql) = (fastrand::Rng::with_seed(1), queries::tpch(3));
    let answer = data.answer(&sql).await;
    for adaptive in [true, false] {
        let session = data.cached(&fleet, adaptive).await;
        for is_filled in [false, true, false, true] {
            if !is_filled {
                session.uncache(&session.sql(&sql).await.unwrap()).await.unwrap();
            }
            let start = Instant::now();
            assert_eq!(rows(&session, &sql).await.unwrap(), answer);
            let moment = start.elapsed().mul_f64(random.f64());
            if !is_filled {
                session.uncache(&session.sql(&sql).await.unwrap()).await.unwrap();
            }
            let query = spawn(&session, &sql);
            tokio::time::sleep(moment).await;
            fleet.kill(random.usize(..2));
            assert_eq!(query.await.unwrap().unwrap(), answer);
            assert_eq!(rows(&session, &sql).await.unwrap(), answer);
            fleet.add(0).await;
        }
        settled(&session).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_on_the_same_port_has_the_whole_cache_filled_again() {
    let (mut fleet, data) = (Fleet::start(&[], &EXECUTOR, 1).await, Data::new().await);
    let session = data.cached(&fleet, true).await;
    let first = settled(&session).await.memory.workers[0].executor.clone();
    fleet.add(0).await;
    data.check(&session, SUM).await;
    let before = settled(&session).await.caches.remove(0).tickets;

    fleet.kill(0);
    let port = first.name().rsplit_once(':').unwrap().1.parse().unwrap();
    fleet.add(port).await;

    data.check(&session, SUM).await;
    let after = until(&session, |it| it.memory.workers.len() == 2).await;
    let again = after.memory.workers.iter().find(|it| it.executor.name() == first.name());
    assert_ne!(again.unwrap().executor, first);
    assert!(settled(&session).await.caches[0].tickets.iter().all(|it| !before.contains(it)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_executor_is_given_up_and_does_no_harm_when_it_thaws() {
    with_a_short_timeout(2, async |fleet, data| {
        let session = data.cached(fleet, true).await;
        check_unless_lost(data, &session).await?;
        signal(&fleet.processes.executors[0], "STOP");
        // Thaw it even if the check fails, since the fleet waits for its processes to end.
        let checked = AssertUnwindSafe(check_unless_lost(data, &session)).catch_unwind().await;
        signal(&fleet.processes.executors[0], "CONT");
        checked.unwrap()?;

        settled(&session).await;
        check_unless_lost(data, &session).await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_executor_a_query_fails_and_with_a_new_one_it_is_right() {
    with_a_short_timeout(1, async |fleet, data| {
        let session = data.cached(fleet, true).await;
        check_unless_lost(data, &session).await?;
        fleet.kill(0);
        let error = rows(&session, SUM).await.unwrap_err().to_string();
        assert!(error.contains("no executor"), "{error}");
        fleet.add(0).await;
        check_unless_lost(data, &session).await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cache_of_a_client_that_vanishes_expires() {
    let (fleet, data) =
        (Fleet::start(&["--cache-lease=15"], &EXECUTOR, 1).await, Data::new().await);
    let (address, path) = (fleet.processes.address.clone(), data.path().to_owned());
    // Its runtime ends first, so it never says that it has dropped the cache.
    let client = std::thread::spawn(move || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let session = register(SessionContext::connect(&address).await.unwrap(), &path).await;
            let cache = session.cache_table("nation").await.unwrap();
            // On a busy machine the lease may end before the client has looked.
            loop {
                cache.fill(&session).await.unwrap();
                if let Some(status) = session.cluster_status().await.unwrap().caches.pop() {
                    return (status.rows, session);
                }
            }
        })
    });
    let (rows, _session) = client.join().unwrap();
    assert_eq!(rows, 25);
    emptied(&fleet.session(1, true).await).await;
}
