//! Which of DataFusion's queries may wait for the memory of others.

#[path = "../../../crates/datafusion/src/pool/company.rs"]
mod company;

use crate::mutex::Mutex;
use company::Company;
use loom::sync::Condvar;
use std::sync::Arc;

#[test]
fn of_two_queries_that_each_need_the_others_memory_only_one_waits() {
    loom::model(|| {
        let company = Arc::new(Company::default());
        let freed = Arc::new((Mutex::new(false), Condvar::new()));
        let members = [1, 2].map(|number| (number, company.join(number)));
        let queries = members.map(|(number, member)| {
            let (company, freed) = (company.clone(), freed.clone());
            loom::thread::spawn(move || {
                let (is_freed, change) = &*freed;
                let waited = member.wait_for_others(|| {
                    let mut is_freed = is_freed.lock();
                    while !*is_freed {
                        is_freed = change.wait(is_freed).unwrap();
                    }
                });
                company.leave(number);
                *is_freed.lock() = true;
                change.notify_all();
                waited.is_some()
            })
        });
        let [first, second] = queries.map(|query| query.join().unwrap());
        assert_ne!(first, second);
    });
}
