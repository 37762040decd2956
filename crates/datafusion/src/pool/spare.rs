//! Charges for work that has no way to make do with less.
//!
//! Such work goes on with a part uncharged, rather than take the room that operators need in order to spill.

use super::headroom;
use forebay::{Account, Kind, Reservation, without_blocking};

/// Such charges take at most the limit divided by this.
const LIMIT_DIVISOR: usize = 4;

/// Charges as much of `wanted` as leaves room for others, and keeps the account within its share. It blocks while chunks spill.
pub fn reserve_what_is_spare(account: &Account, wanted: usize) -> Reservation {
    let mut charge = account.reservation(Kind::User, "");
    _ = charge.try_grow_quietly(spare_part_of(wanted, account));
    charge
}

fn spare_part_of(wanted: usize, account: &Account) -> usize {
    let limit = account.limit();
    let spare = account.available().saturating_sub(headroom(limit));
    let own_share = (limit / LIMIT_DIVISOR).saturating_sub(account.used());
    wanted.min(spare).min(own_share)
}

/// The same, without blocking.
pub async fn charge_what_is_spare(account: &Account, wanted: usize) -> Reservation {
    // Another thread is needed only if chunks must be written first.
    let mut charge = account.reservation(Kind::User, "");
    let attempt = without_blocking(|| charge.try_grow_quietly(spare_part_of(wanted, account)));
    if !matches!(attempt, (Err(_), true)) {
        return charge;
    }
    let own_account = account.clone();
    account.offload(move || reserve_what_is_spare(&own_account, wanted)).await
}
