//! How much of a disk a store without a quota leaves to other programs.
//!
//! A spill file may grow while a tenth of its disk stays free. On a disk that is fuller than that,
//! it may grow while four times its own size stays free, so it takes at most a fifth of what is
//! left.
//!
//! The rule is applied to the disk's figures of the moment, before each write. So it needs no
//! agreement between stores or processes, and notices what other programs have written meanwhile.

/// A disk's size divided by this stays free. Below a tenth, Kubernetes starts to evict pods.
const FREE_SHARE_DIVISOR: u64 = 10;
/// The most that is left free, since a tenth of a very large disk is more than other programs need.
const MAX_FREE_BYTES: u64 = 32 << 30;
/// On a nearly full disk, the bytes that stay free for each one that is spilled.
const FREE_PER_SPILLED_BYTE: u64 = 4;

/// How full the disk of a [`SpillFile`](crate::SpillFile) is, at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskSpace {
    /// The size of the file system.
    pub total_bytes: u64,
    /// What a program without privileges can still write to it.
    pub free_bytes: u64,
    /// What the spill file takes of it, without its holes.
    pub file_bytes: u64,
}

impl DiskSpace {
    /// The bytes that must stay free for other programs if the file holds `spilled_bytes`.
    pub(super) fn bytes_to_leave(self, spilled_bytes: u64) -> u64 {
        let usual = (self.total_bytes / FREE_SHARE_DIVISOR).min(MAX_FREE_BYTES);
        usual.min(spilled_bytes.saturating_mul(FREE_PER_SPILLED_BYTE))
    }

    /// Whether the file may hold `spilled_bytes` in all.
    pub(crate) fn allows(self, spilled_bytes: u64) -> bool {
        // The blocks that the file has already are available too. They either hold some of
        // `spilled_bytes`, or are idle and will be reused or given back.
        let available = self.free_bytes.saturating_add(self.file_bytes);
        available >= spilled_bytes + self.bytes_to_leave(spilled_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    #[test]
    fn a_new_file_may_take_all_but_a_tenth_or_else_a_fifth_of_what_is_free() {
        let cases = [
            (100 * GIB, 60 * GIB, 50 * GIB),
            (100 * GIB, 10 * GIB, 2 * GIB),
            (100 * GIB, 50 << 20, 10 << 20),
            (100 * GIB, 0, 0),
            (10_000 * GIB, 500 * GIB, 468 * GIB),
        ];
        for (total_bytes, free_bytes, most) in cases {
            let disk = DiskSpace { total_bytes, free_bytes, file_bytes: 0 };
            assert!(disk.allows(most) && !disk.allows(most + 1), "{disk:?}");
        }
    }
}
