//! Charges for work that has no way to make do with less.
//!
//! Such work goes on with a part uncharged, rather than take the room that operators need in order to spill.

use super::headroom;
use forebay::{Account, Kind, Reservation};

/// Such charges take at most the limit divided by this.
const LIMIT_DIVISOR: usize = 4;

/// Charges as much of `wanted` as leaves room for others, and keeps the account within its share. It blocks while chunks spill.
pub fn reserve_what_is_spare(account: &Account, wanted: usize) -> Reservation {
    let limit = account.limit();
    let spare = account.available().saturating_sub(headroom(limit));
    let own_share = (limit / LIMIT_DIVISOR).saturating_sub(account.used());
    let mut charge = account.reservation(Kind::User, "");
    _ = charge.try_grow_quietly(wanted.min(spare).min(own_share));
    charge
}

/// The same, without blocking.
pub async fn charge_what_is_spare(account: &Account, wanted: usize) -> Reservation {
    let own_account = account.clone();
    account.offload(move || reserve_what_is_spare(&own_account, wanted)).await
}
