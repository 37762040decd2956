//! A rival that takes all the memory that a buffer leaves.

use super::small;
use forebay::{Account, KIB, Kind, MIB};

/// Runs `job` beside a rival of each kind, once for each of `quiet_steps`.
///
/// The job gets its account, and a function to call before each of its steps. After the quiet ones, that
/// has the rival take all that is left.
pub fn beside_every_rival(quiet_steps: &[usize], job: impl Fn(&Account, &mut dyn FnMut())) {
    for kind in [Kind::User, Kind::System, Kind::Revocable] {
        for &quiet_steps in quiet_steps {
            let store = small(0).build().unwrap();
            let query = store.account().child("query").revocable_limit(2 * MIB).open().unwrap();
            let mut rival = query.reservation(kind, "rival");
            let mut steps = 0;
            job(&query, &mut || {
                steps += 1;
                for bytes in [256 * KIB, 4 * KIB, 64] {
                    while steps > quiet_steps && rival.try_grow(bytes).is_ok() {}
                }
            });
        }
    }
}
