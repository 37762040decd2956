//! Which of DataFusion's queries may wait for the memory of others.

#[path = "../../../crates/datafusion/src/pool/company.rs"]
mod company;

use crate::mutex::Mutex;
use company::Company;
use loom::thread::{spawn, yield_now};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

/// The clock stands still.
fn now() -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START
}

#[test]
fn of_two_queries_that_each_need_the_others_memory_only_one_fails() {
    loom::model(|| {
        let company = Arc::new(Company::default());
        let is_freed = Arc::new(Mutex::new(false));
        let members = [1, 2].map(|number| (number, company.join(number)));
        let _running = members.each_ref().map(|(_, member)| member.run());
        let queries = members.map(|(number, member)| {
            let (company, is_freed) = (company.clone(), is_freed.clone());
            spawn(move || {
                let ask = || is_freed.lock().then_some(());
                let retry = || {
                    yield_now();
                    ask()
                };
                let granted = member.retry_while_others_run(retry).or_else(ask);
                yield_now();
                *is_freed.lock() = true;
                company.leave(number);
                granted.is_some()
            })
        });
        let [first, second] = queries.map(|query| query.join().unwrap());
        assert_ne!(first, second);
        assert!(!company.is_any_running());
    });
}
